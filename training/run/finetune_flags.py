"""The flags of `training.finetune`."""

import argparse
from pathlib import Path

from data.flags import DATA_HELP, add_reading_flags
from gpt_keras_common.commands import Parser
from gpt_keras_common.learning_rates import TUNING_RATES
from training.run.run_settings import CHOICES, DEFAULT_CONTEXT, DEFAULT_MAX_EPOCHS, Settings

_RATES = ", ".join(f"{rate:g} for {name}" for name, rate in TUNING_RATES.items())
_SETTINGS: dict[str, list[tuple[str, type, str]]] = {
    "model": [
        ("vocab_size", int, "pieces in the vocabulary that --from_scratch learns"),
        ("lora", int, "freeze the model, and train low-rank updates of this rank, such as 16"),
        ("dropout", float, "dropout rate (default: the model's own)"),
        ("precision", str, "what to compute in; the weights stay float32"),
    ],
    "length and batches": [
        (
            "steps",
            int,
            f"updates to make (default: {Settings.default_steps}, or {DEFAULT_MAX_EPOCHS} epochs if fewer)",
        ),
        ("epochs", float, "passes over the data, in place of --steps"),
        ("batch_size", int, "rows in a pass, over all devices together"),
        ("context", int, f"tokens in a row (default: {DEFAULT_CONTEXT}, or what conversations need)"),
        ("accumulate", int, "passes in an update"),
        ("layout", str, "rows packed with running text, or one padded paragraph in each"),
        ("pad_to", int, "pad batches of paragraphs to a multiple of this (default: to one of four widths)"),
        ("seed", int, "fixes the order of rows, the dropout and a new model's weights"),
    ],
    "optimizer": [
        ("optimizer", str, "sgd has momentum"),
        ("schedule", str, "decay is lr -= lr / sqrt(t) at each validation, for going on from an stlr run"),
        ("lr", float, f"the highest learning rate (default: {_RATES}; more with --lora or --from_scratch)"),
        ("cut_frac", float, "the share of the steps in which stlr and cosine climb"),
        ("ratio", float, "their highest rate over their lowest"),
        ("weight_decay", float, "adamw's decay of the weight matrices"),
        ("clip_norm", float, "the largest gradient norm; 0 for no clipping"),
    ],
    "validation": [
        ("validate_every", int, "steps between validations, each with a checkpoint and a sample"),
        ("validation_tokens", int, "about how many held-out tokens to score"),
    ],
}


def build_parser(description: str | None) -> Parser:
    """A setting whose flag is not given is left out of the result, so that --resume can tell."""
    parser = Parser("python -m training.finetune", description)
    unset = argparse.SUPPRESS
    parser.add_model("the model to start from", default=unset)
    files = parser.add_argument_group("data and results")
    files.add_argument(
        "--data",
        nargs="+",
        default=unset,
        metavar="PATH",
        help=f"{DATA_HELP}; or a prepared corpus (default: download a few novels)",
    )
    files.add_argument("--books", nargs="+", type=int, default=[], metavar="N", help="Gutenberg book numbers")
    add_reading_flags(files, only_if_given=True)
    files.add_argument(
        "--out", type=Path, metavar="DIR", help="the run's folder (default: a new one in runs/)"
    )
    earlier = files.add_mutually_exclusive_group()
    earlier.add_argument("--resume", action="store_true", help="continue the run in --out, or the latest")
    earlier.add_argument("--overwrite", action="store_true", help="replace the run in --out")

    groups = {title: parser.add_argument_group(title) for title in _SETTINGS}
    for title, flags in _SETTINGS.items():
        for name, kind, text in flags:
            default = getattr(Settings, name)
            help_text = text if default is None else f"{text} (default: {default})"
            groups[title].add_argument(
                f"--{name}",
                type=kind,
                choices=CHOICES.get(name),
                default=unset,
                help=help_text,
                metavar="RANK" if name == "lora" else None,
            )
    groups["model"].add_argument(
        "--from_scratch",
        nargs="?",
        const="small",
        choices=CHOICES["from_scratch"],
        default=unset,
        help="train a new vocabulary and a new model of this size (small, if none is named)",
    )
    groups["validation"].add_argument(
        "--sample_length", type=int, default=40, help="tokens in a sample; 0 for none (default: 40)"
    )
    parser.add_argument(
        "--allow_public_address",
        action="store_true",
        help="start a TF_CONFIG worker on a machine with a public address, whose port a firewall guards",
    )
    return parser
