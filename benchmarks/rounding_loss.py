"""What 8 and 4 bits cost in perplexity: `python -m benchmarks.rounding_loss --data FILE...`.

The passages are cut and scored as llama.cpp does it, so that its figures are for the same tokens.
"""

import argparse
import math
import tempfile
from pathlib import Path

import numpy as np

import gpt_keras
from benchmarks import llama
from benchmarks.tables import header, row
from decoding.engine.penalties import log_softmax
from gpt_keras.backends.pages import PagedMemory, PagePool
from gpt_keras.formats.locating import locate
from gpt_keras.formats.pretrained import load_tokenizer
from gpt_keras.quantized_model import BITS, Model, passes_of
from gpt_keras_common.text import read_text

TOKENS = 256


def perplexity(model: Model, ids: list[int], quantize: str | None = None) -> float:
    """Of the second half of each passage. The start token replaces a passage's first."""
    pool, passes, log_probs, half = PagePool(model.config), passes_of(model, quantize), [], TOKENS // 2
    for start in range(0, len(ids) - TOKENS + 1, TOKENS):
        passage = [model.tokenizer.start_id, *ids[start + 1 : start + TOKENS]]
        hidden_1TD, _ = passes.read(pool, [PagedMemory()], np.array([passage], np.int32))
        log_probs_TV = log_softmax(passes.logits(hidden_1TD[0, half:-1]))
        log_probs.append(log_probs_TV[np.arange(len(log_probs_TV)), passage[half + 1 :]])
    return math.exp(-np.concatenate(log_probs).mean())


def passages(model_name: str, paths: list[Path]) -> tuple[str, list[int]]:
    """A passage from the middle of each file, as one text and as its ids."""
    tokenizer, parts = load_tokenizer(model_name), []
    for path in paths:
        words = read_text(path, 2**26).split()
        parts.append(tokenizer.decode(tokenizer.encode(" ".join(words[len(words) // 2 :][:TOKENS]))[:TOKENS]))
    text = "".join(parts)
    return text, [tokenizer.start_id, *tokenizer.encode(text)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="gpt2")
    parser.add_argument("--data", type=Path, nargs="+", required=True, help="a passage is taken from each")
    parser.add_argument("--work", type=Path, help="a folder that keeps llama.cpp's files for another run")
    args = parser.parse_args()
    text, ids = passages(args.model, args.data)
    exact = perplexity(gpt_keras.load(args.model), ids)
    header(f"Perplexity, {exact:.2f} in float32", "Ours", "llama.cpp")
    with tempfile.TemporaryDirectory() as folder:
        work, file = args.work or Path(folder), Path(folder) / "passages.txt"
        file.write_text(text, "utf-8")
        if llama.is_installed():
            llama.convert(locate(args.model), work, list(BITS))
        for quantize in BITS:
            found = [perplexity(gpt_keras.load(args.model, quantize=quantize), ids)]
            found += [llama.perplexity(work, quantize, file, TOKENS)] if llama.is_installed() else []
            row(quantize, *(f"{each:.2f} ({each / exact - 1:+.1%})" for each in found))


if __name__ == "__main__":
    main()
