"""Fit the probe with which a search judges whether a sentence makes sense, and put it among the shipped ones.

Run as `python -m training.fitting.sense --model NAME`. Each line of `sentences.jsonl` has a story so far and
candidates for its next sentence, which SmolLM2-360M wrote under a push toward a subject. The openings are
model-written, and none is one of the `story` protocol's. Each candidate is model-labelled, with how gladly a
writer would keep it, from 1 to 5, and with whether it has the subject.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

import gpt_keras
from decoding.engine.batch import Batch
from decoding.engine.reading import Reading
from decoding.search import sense
from gpt_keras.backends.pages import PagePool
from gpt_keras.quantized_model import BITS, Model, passes_of

SENTENCES = Path(__file__).parent / "sentences.jsonl"
_PENALTY = 0.7  # On the squared weights, for each standardised feature.
_FOLDS = 8
_READ_AT_ONCE = 256  # Tokens.


def read(model: Model, batch: Batch, story: dict[str, Any]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The features, side facts and ratings of one story's candidates, each less its mean among them.

    A search only compares candidates with each other. The side facts are a sentence's length and whether it
    has the subject. Both lower its rating, but the search weighs them itself, so the probe must not.
    """
    encode = model.tokenizer.encode_with_start
    texts, ratings, has_subject = zip(*story["candidates"], strict=True)
    readings = [Reading(encode(story["story"] + text)) for text in texts]
    for some in ([Reading(encode(story["story"]))], readings):  # They share the reading of the story.
        while batch.read(some, _READ_AT_ONCE):
            pass
    features_NF = np.array([sense.features(batch.pool, reading.memory) for reading in readings])
    side_N2 = np.array([[len(reading.ids) / 10 for reading in readings], has_subject]).T
    ratings_N = np.array(ratings)
    return features_NF - features_NF.mean(0), side_N2 - side_N2.mean(0), ratings_N - ratings_N.mean()


def fit(features_NF: np.ndarray, side_N2: np.ndarray, ratings_N: np.ndarray) -> np.ndarray:
    """[F]: ridge regression, in the form that suits more features than examples."""
    scale_F = (features_NF.std(0) + 1e-6) * np.sqrt(_PENALTY * features_NF.shape[1])
    scaled_NF = features_NF / scale_F
    kernel_NN = scaled_NF @ scaled_NF.T + side_N2 @ side_N2.T + np.eye(len(ratings_N))
    return (np.linalg.solve(kernel_NN, ratings_N) @ scaled_NF / scale_F).astype(np.float32)


def held_out_correlation(examples: list[np.ndarray], folds_N: np.ndarray) -> float:
    features_NF, _, ratings_N = examples
    guesses_N = np.zeros(len(ratings_N))
    for fold in np.unique(folds_N):
        probe_F = fit(*(array[folds_N != fold] for array in examples))
        guesses_N[folds_N == fold] = features_NF[folds_N == fold] @ probe_F
    return float(np.corrcoef(guesses_N, ratings_N)[0, 1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--quantize", choices=BITS, help="it is faster, and the probe serves any precision")
    args = parser.parse_args()
    model = gpt_keras.load(args.model, quantize=args.quantize)
    batch = Batch(PagePool(model.config), passes_of(model), model.config.context)
    stories = [json.loads(line) for line in SENTENCES.read_text("utf-8").splitlines()]
    found = [read(model, batch, story) for story in tqdm(stories, leave=False)]
    examples = [np.concatenate(arrays) for arrays in zip(*found, strict=True)]
    folds_N = np.array([story["opening"] % _FOLDS for story in stories for _ in story["candidates"]])
    correlation = held_out_correlation(examples, folds_N)
    print(f"On openings that it has not seen, its correlation with the ratings is {correlation:.2f}.")
    np.save(sense.path_for(model.origin.fingerprint), fit(*examples))


if __name__ == "__main__":
    main()
