"""The judges of `decoding.evaluate`: other people's models, run by transformers. They never steer."""

import os
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from decoding.evaluation.protocol import TOPICS

NAMES = {
    "topic": "sentence-transformers/all-MiniLM-L6-v2",
    "sentiment": "distilbert-base-uncased-finetuned-sst-2-english",
    "perplexity": "openai-gpt",
}
_BATCH = 16
_MAX_TOKENS = 512

os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
try:
    import torch
    import transformers
except ImportError as error:
    raise ValueError(
        'the judges are not installed; in the project folder, run: pip install ".[judges]"'
    ) from error


@cache
def _load(judge: str) -> tuple[Any, Any]:
    transformers.logging.disable_progress_bar()
    kind = {"topic": "", "sentiment": "ForSequenceClassification", "perplexity": "ForCausalLM"}[judge]
    model = getattr(transformers, f"AutoModel{kind}").from_pretrained(NAMES[judge], use_safetensors=True)
    return transformers.AutoTokenizer.from_pretrained(NAMES[judge]), model.eval().requires_grad_(False)


def _run(judge: str, texts: Sequence[str]) -> Iterator[tuple[Any, Any]]:
    tokenizer, model = _load(judge)
    for at in range(0, len(texts), _BATCH):
        batch = list(texts[at : at + _BATCH])
        inputs = tokenizer(batch, padding=True, truncation=True, max_length=_MAX_TOKENS, return_tensors="pt")
        yield model(**inputs), inputs["attention_mask"]


def _embed(texts: Sequence[str]) -> np.ndarray:
    sums = [(out.last_hidden_state * mask[..., None]).sum(1) for out, mask in _run("topic", texts)]
    return torch.nn.functional.normalize(torch.cat(sums)).numpy()


def on_topic(texts: Sequence[str], targets: Sequence[Sequence[str]]) -> np.ndarray:
    """Whether each text is nearer to the names of its target topics than to any other protocol topic's."""
    names = sorted({*TOPICS, *(topic for topics in targets for topic in topics)})
    nearest = np.argsort(-_embed(texts) @ _embed(names).T)
    return np.array(
        [{names[i] for i in row[: len(set(t))]} == set(t) for row, t in zip(nearest, targets, strict=True)]
    )


def follows(prompts: Sequence[str], texts: Sequence[str]) -> np.ndarray:
    """For each text, the share of the other prompts that are farther from it than its own."""
    names = sorted(set(prompts))
    nearness = _embed(texts) @ _embed(names).T
    own = nearness[np.arange(len(texts)), [names.index(prompt) for prompt in prompts]]
    return (nearness < own[:, None]).sum(1) / (len(names) - 1)


def positive(texts: Sequence[str]) -> np.ndarray:
    return torch.cat([out.logits.argmax(1) for out, _ in _run("sentiment", texts)]).numpy() == 1


def perplexities(prompts: Sequence[str], texts: Sequence[str]) -> np.ndarray:
    """Of each continuation given its prompt; NaN for an empty one."""
    from gpt_keras.tokenizers import plain_punctuation

    tokenizer, model = _load("perplexity")
    found = np.full(len(texts), np.nan)
    pairs = [
        (
            tokenizer.encode(plain_punctuation(prompt) if prompt.strip() else ".")[-_MAX_TOKENS // 4 :],
            tokenizer.encode(plain_punctuation(text))[: _MAX_TOKENS * 3 // 4],
        )
        for prompt, text in zip(prompts, texts, strict=True)
    ]
    for at in range(0, len(pairs), _BATCH):
        batch = pairs[at : at + _BATCH]
        ids = torch.nn.utils.rnn.pad_sequence(
            [torch.tensor(given + new) for given, new in batch], batch_first=True
        )
        for row, ((given, new), logits) in enumerate(zip(batch, model(ids).logits, strict=True)):
            if new:
                loss = torch.nn.functional.cross_entropy(
                    logits[len(given) - 1 :][: len(new)], torch.tensor(new)
                )
                found[at + row] = loss.exp()
    return found
