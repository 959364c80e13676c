"""CommonGen (Lin et al., arXiv 1911.03705): one sentence that has each of three to five given words.

`python -m benchmarks.commongen --data dev.jsonl --out DIR` reads lines with `concepts` and `references`. The
model is shown three examples. A word counts in any regular form, and perplexity is of the sentence alone.
"""

import argparse
import json
import re
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import gpt_keras
from benchmarks.steering_quality import kept
from decoding import generate_text
from decoding.evaluation import judges, report
from decoding.evaluation.intervals import mean, median, wilson
from decoding.evaluation.protocol import WRITING
from gpt_keras.quantized_model import BITS, Model

# The examples are model-written.
PROMPT = """Each sentence describes an everyday scene, and uses all of its words.

Words: boat, lake, row
Sentence: Two friends row a small boat across the lake.

Words: bread, kitchen, slice, knife
Sentence: A woman slices bread with a knife in the kitchen.

Words: wait, umbrella, rain, bus, hold
Sentence: A man holds an umbrella as he waits for the bus in the rain.

Words: {}
Sentence:"""
SHARED: dict[str, Any] = {"length": 32, "sentences": 1, "temperature": 0.8, "min_p": 0.02, "seed": 1}
METHODS = {"asked": (False, 1), "required": (True, 1), "required, search 8": (True, 8)}


def forms(word: str) -> list[str]:
    """With the regular endings. Some are not English, but a model does not choose those."""
    if word.endswith("e"):
        return [word, f"{word}s", f"{word}d", f"{word[:-1]}ing"]
    if re.search("[^aeiou]y$", word):
        return [word, f"{word[:-1]}ies", f"{word[:-1]}ied", f"{word}ing"]
    plural = f"{word}es" if re.search("(s|x|sh|ch|o)$", word) else f"{word}s"
    stem = word + word[-1] if re.fullmatch("[^aeiou]*[aeiou][^aeiouwxy]", word) else word
    return [word, plural, f"{stem}ed", f"{stem}ing"]


def write(model: Model, words: list[str], method: str) -> dict[str, Any]:
    (is_required, search), started = METHODS[method], time.monotonic()
    require = ["|".join(forms(word)) for word in words] if is_required else []
    prompt = PROMPT.format(", ".join(words))
    text = generate_text(model, prompt, require=require, search=search, **SHARED)
    return {"text": text.strip(), "seconds": time.monotonic() - started}


def row(name: str, sets: list[list[str]], texts: list[str], seconds: float | None = None) -> report.Row:
    """Coverage is checked without the product's own matching."""
    found = [
        [bool(set(forms(word)) & set(re.findall(r"\w+", text.lower()))) for word in words]
        for words, text in zip(sets, texts, strict=True)
    ]
    measures = {
        "has every word": wilson(np.array([all(each) for each in found])),
        "coverage": mean(np.array([np.mean(each) for each in found]), at_most=1.0),
        "perplexity": median(judges.perplexities(("",) * len(texts), tuple(texts), WRITING)),
        "words": mean(np.array([len(text.split()) for text in texts])),
    }
    return report.Row(name, len(texts), seconds, measures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M")
    parser.add_argument("--every", type=int, default=1, help="take one set in so many")
    parser.add_argument("--quantize", choices=BITS)
    args = parser.parse_args()
    records = [json.loads(line) for line in args.data.read_text("utf-8").splitlines()][:: args.every]
    model, sets = (
        gpt_keras.load(args.model, quantize=args.quantize),
        [record["concepts"] for record in records],
    )
    rows = [row("the first reference", sets, [record["references"][0] for record in records])]
    for method in METHODS:
        written = [
            kept(
                args.out / f"{method} {' '.join(words)}.json",
                partial(write, model, words, method),
            )
            for words in sets
        ]
        rows.append(row(method, sets, [w["text"] for w in written], sum(w["seconds"] for w in written)))
    print(report.table(rows))


if __name__ == "__main__":
    main()
