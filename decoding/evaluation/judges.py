"""The judges of `decoding.evaluate`: other people's models, run by transformers. They never steer."""

import os
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np

from decoding.evaluation.protocol import PAPER, Protocol
from decoding.steering.own_words import FUNCTION_WORDS, own_stems, stem, words_in

_TOPIC_JUDGE = "sentence-transformers/all-MiniLM-L6-v2"
_SENTIMENT_JUDGE = "distilbert-base-uncased-finetuned-sst-2-english"
# Cosines between the topic judge's embeddings.
_SAME_SUBJECT = 0.5  # From here on, two subjects are taken for one.
_TOPIC_WORD = 0.45  # From here on, a word belongs to a subject.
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


def names(protocol: Protocol) -> dict[str, str]:
    return {"topic": _TOPIC_JUDGE, "sentiment": _SENTIMENT_JUDGE, "perplexity": protocol.perplexity_judge}


@cache
def _load(name: str, kind: Any) -> tuple[Any, Any]:
    transformers.logging.disable_progress_bar()
    model = kind.from_pretrained(name, use_safetensors=True, dtype=torch.float32)
    return transformers.AutoTokenizer.from_pretrained(name), model.eval().requires_grad_(False)


def _run(name: str, kind: Any, texts: Sequence[str]) -> Iterator[tuple[Any, Any]]:
    tokenizer, model = _load(name, kind)
    for at in range(0, len(texts), _BATCH):
        batch = list(texts[at : at + _BATCH])
        inputs = tokenizer(batch, padding=True, truncation=True, max_length=_MAX_TOKENS, return_tensors="pt")
        yield model(**inputs), inputs["attention_mask"]


def embed(texts: Sequence[str]) -> np.ndarray:
    batches = _run(_TOPIC_JUDGE, transformers.AutoModel, texts)
    sums = [(out.last_hidden_state * mask[..., None]).sum(1) for out, mask in batches]
    return torch.nn.functional.normalize(torch.cat(sums)).numpy()


def on_topic(texts: Sequence[str], targets: Sequence[Sequence[str]], protocol: Protocol) -> np.ndarray:
    """Whether each text is nearer to all of its target subjects than to any other of the protocol's."""
    subjects = sorted({*protocol.subjects, *(subject for wanted in targets for subject in wanted)})
    embedded = embed(subjects)
    alike = embedded @ embedded.T >= _SAME_SUBJECT
    verdicts = []
    for nearness, wanted in zip(embed(texts) @ embedded.T, targets, strict=True):
        is_target = np.isin(subjects, wanted)
        is_rival = ~is_target
        if protocol is not PAPER:
            # A user's "spaceflight" should not lose to the protocol's "outer space".
            is_rival &= ~alike[is_target & ~np.isin(subjects, protocol.subjects)].any(0)
        verdicts.append(nearness[is_target].min() > nearness[is_rival].max(initial=-1))
    return np.array(verdicts)


def topic_words(texts: Sequence[str], targets: Sequence[Sequence[str]]) -> np.ndarray:
    """For each text, how many of its words are a target subject's own, or near to it in meaning."""
    vocabulary = sorted({word for text in texts for word in words_in(text)} - FUNCTION_WORDS, key=len)
    if not vocabulary:
        return np.zeros(len(texts))
    subjects = sorted({subject for wanted in targets for subject in wanted})
    belonging = {}
    for subject, nearness in zip(subjects, embed(subjects) @ embed(vocabulary).T, strict=True):
        stems = own_stems(subject)
        pairs = zip(vocabulary, nearness, strict=True)
        belonging[subject] = {word for word, near in pairs if near >= _TOPIC_WORD or stem(word) in stems}
    return np.array(
        [
            sum(any(word in belonging[subject] for subject in wanted) for word in words_in(text))
            for text, wanted in zip(texts, targets, strict=True)
        ]
    )


def follows(prompts: Sequence[str], texts: Sequence[str]) -> np.ndarray:
    """For each text, the share of the other prompts that are farther from it than its own."""
    distinct = sorted(set(prompts))
    nearness = embed(texts) @ embed(distinct).T
    own = nearness[np.arange(len(texts)), [distinct.index(prompt) for prompt in prompts]]
    return (nearness < own[:, None]).sum(1) / (len(distinct) - 1)


def positive(texts: Sequence[str]) -> np.ndarray:
    batches = _run(_SENTIMENT_JUDGE, transformers.AutoModelForSequenceClassification, texts)
    return torch.cat([out.logits.argmax(1) for out, _ in batches]).numpy() == 1


@lru_cache(maxsize=16)  # The slowest judge, and several rows of a table may share their unsteered samples.
def perplexities(prompts: tuple[str, ...], texts: tuple[str, ...], protocol: Protocol) -> np.ndarray:
    """Of each continuation given its prompt; NaN for an empty one."""
    tokenizer, model = _load(protocol.perplexity_judge, transformers.AutoModelForCausalLM)
    if protocol is PAPER:  # GPT-1's vocabulary has no curly quotes or long dashes.
        from gpt_keras.tokenizers import plain_punctuation

        prompts, texts = tuple(map(plain_punctuation, prompts)), tuple(map(plain_punctuation, texts))
    no_prompt = tokenizer.eos_token or "."
    pairs = [
        (
            tokenizer.encode(prompt if prompt.strip() else no_prompt)[-_MAX_TOKENS // 4 :],
            tokenizer.encode(text)[: _MAX_TOKENS * 3 // 4],
        )
        for prompt, text in zip(prompts, texts, strict=True)
    ]
    found = np.full(len(texts), np.nan)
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
