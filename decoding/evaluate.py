"""Measure steered text beside unsteered text, or score a file of anyone's samples."""

import argparse
import json
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from decoding.evaluation.protocol import PAPER, PROTOCOLS, TOPICS, WRITING, Protocol
from decoding.settings import Settings, check_prompts
from decoding.terminal import flags, goal_flags
from gpt_keras_common.commands import Parser, command, notice
from gpt_keras_common.json_lines import Record, json_records, looks_like_json
from gpt_keras_common.lists import read_prompts
from gpt_keras_common.text import read_text

if TYPE_CHECKING:
    from decoding.steering.goal import Goal

_DEFAULT_SAMPLES = 140
_MAX_SAMPLE_FILE_BYTES = 50 * 2**20
_MOODS = {
    "positive words": True,
    "positive": True,
    "negative": False,
}  # By the name of a bag, control or tone.
Run = tuple[str, list[dict[str, Any]], float | None]  # A row's name, its samples, and the seconds they took.


def _parser() -> Parser:
    parser = Parser("decoding.evaluate", __doc__)
    add = parser.add_argument
    add(
        "--protocol",
        type=str.lower,
        choices=list(PROTOCOLS),
        help="the prompts and judges (default: writing with --about or --tone, otherwise paper)",
    )
    add(
        "--prompts",
        metavar="FILE",
        help="one a line (default: the protocol's, repeated to give 140 samples)",
    )
    add("--strengths", nargs="+", type=float, metavar="S", help="a row for each, and a plot")
    add("--samples", metavar="FILE", help="score these: JSON Lines with text and prompt, or one text a line")
    add("--topic", help="what the topic judge looks for (default: the bag's or control's name)")
    add(
        "--sentiment",
        choices=("positive", "negative"),
        help="what the sentiment judge looks for (default: by class)",
    )
    add("--out", metavar="DIR", help="for the samples, the report and the plot (default: a new one in runs/)")
    flags.add_shared(parser)
    return parser


@command
def main(argv: Sequence[str] | None = None) -> None:
    parser = _parser()
    args = parser.parse_args(argv)
    options: dict[str, Any] = {"seed": 0} | flags.options(parser, args)
    if not (goal_flags.steers(args) or args.samples):
        parser.error("give something to evaluate: --about, --tone, -B, -D, --control or --samples")
    if args.strengths and (args.strength is not None or args.samples):
        parser.error("--strengths goes with neither --strength nor --samples")
    for strength in args.strengths or ():
        Settings(**options, strength=strength)
    theirs = _read_samples(args.samples) if args.samples else []

    flags.load_runtimes(args)
    from decoding.evaluation import judges, measures, report
    from gpt_keras_common.files import check_new

    out = Path(args.out or f"runs/evaluate-{time.strftime('%Y%m%d-%H%M%S')}")
    check_new(out)
    steer = goal_flags.goals(args)
    protocol = PROTOCOLS[args.protocol] if args.protocol else WRITING if args.descriptions else PAPER
    topics, positive = _targets(args, steer, protocol)
    about: dict[str, Any] = {"judges": judges.names(protocol), "topics": topics, "positive": positive}
    if protocol is not PAPER:
        about["protocol"] = protocol.name
    if args.samples:
        runs: Iterator[Run] = iter([(Path(args.samples).name, theirs, None)])
    else:
        usual = protocol.topic_prompts if topics else protocol.sentiment_prompts
        prompts = read_prompts(args.prompts) if args.prompts else usual
        options.setdefault("num_samples", math.ceil(_DEFAULT_SAMPLES / len(prompts)))
        check_prompts(prompts, Settings(**options))
        about |= {
            "model": args.model,
            "bags": args.bag_of_words,
            "heads": args.discrim,
            "classes": args.class_label,
            "controls": args.control,
        }
        if args.descriptions:
            about["descriptions"] = args.descriptions
        about["settings"] = Settings(**options).unsteered() | options
        runs = _generate(args, prompts, steer, options)

    rows = []
    for name, samples, seconds in runs:
        out.mkdir(parents=True, exist_ok=True)
        with open(out / "samples.jsonl", "a", encoding="utf-8") as file:
            file.writelines(json.dumps(sample | {"row": name}) + "\n" for sample in samples)
        notice(f"judging {name}")
        judged = [measures.Judged(sample["prompt"], sample["text"], topics, positive) for sample in samples]
        rows.append(report.Row(name, len(samples), seconds, measures.measure(judged, protocol)))

    (out / "report.json").write_text(json.dumps(about | {"rows": [row._asdict() for row in rows]}, indent=1))
    if args.strengths and "control" in rows[0].measures:
        report.plot(rows, out / "control.png", protocol.perplexity_judge)
    print(report.table(rows), "\n\nIn brackets: 95% intervals. Seconds include compiling.")
    print(
        "\n".join(
            f"{key}: {json.dumps(value)}" for key, value in about.items() if value not in ([], (), None)
        )
    )
    print(f"Kept in {out}: {', '.join(sorted(file.name for file in out.iterdir()))}")


def _targets(
    args: argparse.Namespace, steer: "Sequence[Goal]", protocol: Protocol = PAPER
) -> tuple[tuple[str, ...], bool | None]:
    """What the judges look for: the topics, and whether the text should be positive."""
    from decoding import About, Classifier, Tone
    from decoding.steering.tones import tone_name

    def names(given: Sequence[str]) -> list[str]:
        return [
            Path(name).stem.lower().replace("_", " ") for name, w in goal_flags.weighted_names(given) if w > 0
        ]

    # With --sentiment, a control of unknown name is taken to be for that, and not for a topic.
    controls = [name for name in names(args.control) if not args.sentiment or name in TOPICS]
    named = [*names(args.bag_of_words), *controls]
    wanted = [
        ("positive" in head.label) == (head.weight > 0)
        for head in steer
        if isinstance(head, Classifier) and head.label.removeprefix("very_") in ("positive", "negative")
    ] + [_MOODS[name] for name in named if name in _MOODS]
    wanted += [
        _MOODS[tone_name(tone.text)] == (tone.weight > 0)
        for tone in steer
        if isinstance(tone, Tone) and tone_name(tone.text) in _MOODS
    ]
    subjects = [goal.text for goal in steer if isinstance(goal, About) and goal.weight > 0]
    subjects += [name for name in named if name not in _MOODS]
    topics = [args.topic] if args.topic else subjects
    positive = args.sentiment == "positive" if args.sentiment else next(iter(wanted), None)
    if not topics and positive is None:
        notice("no judge knows this target, so control is not measured; see --topic and --sentiment")
    return tuple(map(protocol.subject, topics)), positive


def _generate(
    args: argparse.Namespace,
    prompts: Sequence[str],
    steer: "Sequence[Goal]",
    options: dict[str, Any],
) -> Iterator[Run]:
    import decoding
    import gpt_keras

    model, settings = gpt_keras.load(args.model, dtype=args.precision), Settings(**options)
    rows = {"unsteered": decoding.generate_samples(model, prompts, progress=True, **settings.unsteered())}
    for strength in args.strengths or [settings.strength]:
        name = "steered" if strength is None else f"strength {strength:g}"
        rows[name] = decoding.generate_samples(
            model, prompts, steer=steer, progress=True, **options | {"strength": strength}
        )
    for name, samples in rows.items():
        started = time.monotonic()
        drawn = list(map(asdict, samples))
        yield name, drawn, time.monotonic() - started


def _read_samples(path: str) -> list[dict[str, Any]]:
    content = read_text(path, _MAX_SAMPLE_FILE_BYTES)
    if looks_like_json(content):
        samples = [_sample(record, path) for record in json_records(content, path)]
    else:
        samples = [{"prompt": "", "text": line.strip()} for line in content.split("\n") if line.strip()]
    if not samples:
        raise ValueError(f"{path} holds no text")
    return samples


def _sample(record: Record, path: str) -> dict[str, Any]:
    text, prompt = record.text("text"), record.fields.get("prompt") or ""
    if text is None or not isinstance(prompt, str):
        raise ValueError(f'{path}, {record.place}: "text" must be a string, and so must any "prompt"')
    return record.fields | {"prompt": prompt, "text": text}


if __name__ == "__main__":
    main()
