"""Measure methods of steering beside unsteered text, or score a file of anyone's samples."""

import argparse
import copy
import json
import math
import shlex
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from decoding.evaluation.protocol import PAPER, PROTOCOLS, TOPICS, WRITING, Protocol
from decoding.settings import Settings, check_prompts
from decoding.terminal import flags, goal_flags
from decoding.terminal.prompt_rows import option_fields
from gpt_keras_common.commands import Parser, command, notice
from gpt_keras_common.files import check_new
from gpt_keras_common.json_lines import Record, json_records, looks_like_json
from gpt_keras_common.lists import read_prompts
from gpt_keras_common.text import read_text

if TYPE_CHECKING:
    from decoding.evaluation.comparison import Comparison
    from decoding.steering.goal import Goal

_DEFAULT_SAMPLES = 140
_MAX_SAMPLE_FILE_BYTES = 50 * 2**20
# By the name of a bag, control or tone.
_MOODS = {"positive words": True, "positive": True, "negative": False}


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
    add(
        "--method",
        action="append",
        default=[],
        metavar="'NAME: FLAGS'",
        help="a row that is written with these flags too, such as 'searched: --search 8'; may be repeated",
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
    methods = _methods(parser, args)
    if not (methods or args.samples):
        parser.error("give something to evaluate: --about, --tone, -B, -D, --control, --method or --samples")
    options = {name: {"seed": 0} | flags.options(parser, own) for name, own in methods.items()}
    if args.samples:
        goal_flags.check_goals(parser, args)
    theirs = _read_samples(args.samples) if args.samples else {}
    own_prompts = _read_prompts(args.prompts) if args.prompts else []
    out = Path(args.out or f"runs/evaluate-{time.strftime('%Y%m%d-%H%M%S')}")
    check_new(out)

    flags.load_runtimes(args)
    from decoding.evaluation import judges, report
    from decoding.evaluation.comparison import compare

    # The first row that is steered says what every row is judged for.
    aimed = next((own for own in methods.values() if goal_flags.steers(own)), args)
    protocol = PROTOCOLS[args.protocol] if args.protocol else WRITING if aimed.descriptions else PAPER
    topics, positive = _targets(aimed, goal_flags.goals(aimed), protocol)
    about: dict[str, Any] = {"judges": judges.names(protocol), "topics": topics, "positive": positive}
    if protocol is not PAPER:
        about["protocol"] = protocol.name
    judging: dict[str, Any] = {"protocol": protocol, "topics": topics, "positive": positive, "out": out}
    if args.samples:
        comparison = compare(None, [], theirs, **judging)
    else:
        prompts = own_prompts or (protocol.topic_prompts if topics else protocol.sentiment_prompts)
        num_samples = math.ceil(_DEFAULT_SAMPLES / len(prompts))
        for own in options.values():
            own.setdefault("num_samples", num_samples)
            check_prompts(prompts, Settings(**own))
        baseline = _baseline(args, num_samples)
        rows = {name: options[name] | {"steer": goal_flags.goals(own)} for name, own in methods.items()}
        about |= {"model": args.model, **_steering(aimed), "settings": baseline}
        about["methods"] = {
            name: _method_report(own, options[name], baseline) for name, own in methods.items()
        }
        model = flags.load_model(args.model, args.quantize, args.precision)
        comparison = compare(model, prompts, {"unsteered": baseline} | rows, progress=True, **judging)

    if (args.strengths or args.method) and "control" in comparison.rows[0].measures:
        report.plot(comparison.rows, out / "control.png", protocol.perplexity_judge)
    _report(comparison, about, out)


def _report(comparison: "Comparison", about: dict[str, Any], out: Path) -> None:
    measured = [row._asdict() for row in comparison.rows]
    (out / "report.json").write_text(json.dumps(about | {"rows": measured}, indent=1))
    print(comparison, "\n\nIn brackets: 95% intervals. Seconds include compiling.")
    for key, value in about.items():
        if value not in ([], (), None):
            print(f"{key}: {json.dumps(value)}")
    print(f"Kept in {out}: {', '.join(sorted(file.name for file in out.iterdir()))}")


def _methods(parser: Parser, args: argparse.Namespace) -> dict[str, argparse.Namespace]:
    """The flags of each row that is to be written, by its name. The unsteered row is not among them."""
    if args.strengths and (args.strength is not None or args.samples):
        parser.error("--strengths goes with neither --strength nor --samples")
    if args.method and args.samples:
        parser.error("--samples judges texts that are written already, so it takes no --method")
    added = [(f"strength {strength:g}", f"--strength={strength}") for strength in args.strengths or ()]
    if goal_flags.steers(args) and not (added or args.samples):
        added.append(("steered" if args.strength is None else f"strength {args.strength:g}", ""))
    for method in args.method:
        name, colon, typed = method.partition(":")
        added.append((method, method) if method.startswith("-") or not colon else (name.strip(), typed))

    methods: dict[str, argparse.Namespace] = {}
    method_parser = Parser("decoding.evaluate --method", None)
    flags.add_shared(method_parser)
    for name, typed in added:
        if name in ("unsteered", *methods):
            parser.error(f"two rows are called {name!r}")
        methods[name] = own = method_parser.parse_args(shlex.split(typed), copy.deepcopy(args))
        if (own.model, own.precision) != (args.model, args.precision):
            parser.error("every method runs on one model, so --method takes no --model or --precision")
    return methods


def _baseline(args: argparse.Namespace, num_samples: int) -> dict[str, Any]:
    """The options of the unsteered row: those of the command itself, without any method's own."""
    return Settings(**{"seed": 0, "num_samples": num_samples} | flags.given(args)).unsteered()


def _method_report(
    args: argparse.Namespace, options: dict[str, Any], baseline: dict[str, Any]
) -> dict[str, Any]:
    """How a row differs from the unsteered one."""
    steering = {name: value for name, value in _steering(args).items() if value}
    return steering | {name: value for name, value in options.items() if baseline.get(name) != value}


def _steering(args: argparse.Namespace) -> dict[str, Any]:
    """For the report."""
    named = {"bags": args.bag_of_words, "heads": args.discrim, "classes": args.class_label}
    return named | {"controls": args.control, "descriptions": args.descriptions}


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


def _read_prompts(path: str) -> list[str]:
    if own := option_fields(path):
        raise ValueError(f"{path} has rows with their own {own[0]}; give a method's options with --method")
    return read_prompts(path)


def _read_samples(path: str) -> dict[str, list[dict[str, Any]]]:
    """By their `row`, or under the file's name if they have none."""
    content = read_text(path, _MAX_SAMPLE_FILE_BYTES)
    if looks_like_json(content):
        samples = [_sample(record, path) for record in json_records(content, path)]
    else:
        samples = [{"prompt": "", "text": line.strip()} for line in content.split("\n") if line.strip()]
    if not samples:
        raise ValueError(f"{path} holds no text")
    rows: dict[str, list[dict[str, Any]]] = {}
    for sample in samples:
        name = Path(path).name if sample.get("row") in (None, "") else str(sample["row"])
        rows.setdefault(name, []).append(sample)
    return rows


def _sample(record: Record, path: str) -> dict[str, Any]:
    text, prompt = record.text("text"), record.fields.get("prompt") or ""
    if text is None or not isinstance(prompt, str):
        raise ValueError(f'{path}, {record.place}: "text" must be a string, and so must any "prompt"')
    return record.fields | {"prompt": prompt, "text": text}


if __name__ == "__main__":
    main()
