"""The Gutenberg recipe: GPT-1 on paragraphs, with SGD under STLR, and then `decay` from those weights.

Run as `python -m benchmarks.recipe --data BOOKS --out DIR`. A run that was stopped goes on where it was.
"""

import argparse
import csv
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.tables import header, row
from gpt_keras_common.commands import load_tensorflow
from training import finetune
from training.run.history import Record, draw_curves
from training.run.run_folder import RunFolder

MODEL, PROMPT = "openai-gpt", "Once upon a time"
COMMON = (
    "--layout paragraphs --batch_size 24 --optimizer sgd --precision mixed_bfloat16 --dropout 0"
    " --validation_tokens 4096"
)
# Both stages together read a tenth of the 170,000 rows of 68 books.
STLR = "--schedule stlr --steps 450 --validate_every 90 --lr 0.07 --pad_to 8"
DECAY = "--schedule decay --steps 285 --validate_every 95 --lr 0.02 --pad_to 16 --seed 1"
SCORED_TOKENS = 12_000
_NO_STORIES = ("--sample_length", "0")


def train(folder: RunFolder, model: str, data: str, flags: str) -> None:
    if folder.path.exists():
        finetune.main(["--resume", "--out", str(folder.path), *_NO_STORIES])
    else:
        paths = ["--model", model, "--data", data, "--out", str(folder.path)]
        finetune.main([*paths, *COMMON.split(), *flags.split(), *_NO_STORIES])


def read_history(folder: RunFolder) -> list[Record]:
    with folder.metrics.open(encoding="utf-8") as file:
        return [
            Record(step=int(cells.pop("step")), **{key: float(cell) for key, cell in cells.items() if cell})
            for cells in csv.DictReader(file)
        ]


def draw(folders: list[RunFolder], path: Path) -> None:
    """One stage after the other, with the loss as a mean over twenty steps."""
    histories, first_step = {}, 0
    for folder in folders:
        records = read_history(folder)
        histories[folder.path.name] = [
            replace(record, step=first_step + record.step, loss=_recent_loss(records, record.step))
            for record in records
        ]
        first_step += records[-1].step
    draw_curves(histories, path)


def _recent_loss(records: list[Record], step: int, steps: int = 20) -> float | None:
    return (
        float(np.mean([r.loss or 0 for r in records[step - steps + 1 : step + 1]])) if step >= steps else None
    )


def score(folders: list[RunFolder]) -> None:
    """On the held-out books, and on paragraphs of the training books of which no stage has seen any part."""
    import gpt_keras
    from data.batches import cut_rows, epoch_order, ordered_batches
    from data.corpus_cache import open_corpus
    from decoding import generate_text
    from gpt_keras.formats.pretrained import load_tokenizer
    from training.run.loop import by_length
    from training.run.run_settings import DEFAULT_CONTEXT
    from training.run.scoring import Scorer

    stages = [folder.read_settings() for folder in folders]
    corpus = open_corpus(stages[0].data, load_tokenizer(MODEL), iter, stages[0].recipe)
    split = stages[0].recipe.split(corpus)
    training, books = (
        cut_rows(corpus, spans, DEFAULT_CONTEXT, "paragraphs").grouped_by_length()
        for spans in (split.training, split.validation)
    )
    seen = np.array([], np.int64)
    for folder, stage in zip(folders, stages, strict=True):
        order = epoch_order(by_length(training, stage.pad_to), stage.rows_per_step, stage.seed, 0)
        seen = np.union1d(seen, order[: stage.rows_per_step * read_history(folder)[-1].step])
    paragraph_R = np.cumsum(training.opens_R)
    paragraphs = training.only(~np.isin(paragraph_R, paragraph_R[seen]))
    print(f"Trained on {len(seen):,} of {len(training):,} rows: {training.only(seen).token_count:,} tokens.")

    header("Perplexity", "Held-out books", "Held-out paragraphs")
    for name, source in {MODEL: MODEL, **{folder.path.name: str(folder.path) for folder in folders}}.items():
        model = gpt_keras.load(source)
        scorer = Scorer(model)
        batches = (ordered_batches(rows.thinned(SCORED_TOKENS), 8) for rows in (books, paragraphs))
        row(name, *(f"{scorer.perplexity(each):.2f}" for each in batches))

    header("Decoder", f"{PROMPT}...")
    decoders = [
        {"greedy": True},
        {"temperature": 0.7, "top_p": 1},
        {"top_k": 10},
        {"top_p": 0.9},
        {"beams": 3},
    ]
    for options in decoders:
        row(options, generate_text(model, PROMPT, seed=1, **options))  # type: ignore[arg-type]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    stlr, decay = folders = [RunFolder(args.out / name) for name in ("stlr", "decay")]
    load_tensorflow()
    train(stlr, MODEL, args.data, STLR)
    train(decay, str(stlr.path), args.data, DECAY)
    draw(folders, args.out / "recipe.png")
    score(folders)


if __name__ == "__main__":
    main()
