"""Learn a control from attributes or example texts, to steer with no gradient."""

import os
import shlex
from collections.abc import Sequence
from typing import TYPE_CHECKING

from data.flags import add_reading_flags
from decoding.terminal import goal_flags
from gpt_keras_common.commands import Parser, command, load_tensorflow

if TYPE_CHECKING:
    from decoding.steering.goal import Goal
    from gpt_keras import Transformer

_STEPS, _MAX_STEPS = 48, 100_000
_PLAIN_TEXTS = 12


def train_control(
    model: "Transformer",
    out: str | os.PathLike[str],
    *,
    steer: "Sequence[Goal]" = (),
    texts: Sequence[str] = (),
    steps: int = _STEPS,
    seed: int = 0,
    progress: bool = False,
) -> None:
    """Write to `out` a control that writes as the model does with `steer`, or like the short `texts`."""
    from gpt_keras.adapters import ValueShift
    from gpt_keras_common.files import check_new
    from training.fitting import examples, shift

    if bool(steer) == bool(texts) or isinstance(texts, str):
        raise ValueError("give either steer or a list of texts")
    _check_numbers(steps, seed)
    check_new(out, ".keras")
    if texts:
        rows = examples.given(model, texts)
    else:
        rows = examples.written(model, steer, examples.COUNT, seed, progress)
    shifts_LD = shift.fit(model, rows, steps, seed, progress)
    plain = examples.written(model, (), _PLAIN_TEXTS, seed + 1, progress)
    config = model.config
    control = ValueShift.for_model(
        model, depth=config.layers, width=config.attention_width, tokens=config.vocab_size
    )
    control.set_weights(shift.calibrate(model, shifts_LD, plain))
    control.write(out)


def _check_numbers(steps: int, seed: int) -> None:
    if not (1 <= steps <= _MAX_STEPS and 0 <= seed < 2**31):
        raise ValueError(
            f"steps must be from 1 to {_MAX_STEPS:,} and seed below 2^31, got {steps} and {seed}"
        )


@command
def main(argv: Sequence[str] | None = None) -> None:
    parser = Parser("training.control", __doc__)
    parser.add_model("the model that the control will steer")
    add = parser.add_argument
    add("--out", required=True, metavar="FILE", help="the new control's .keras file")
    add("--data", nargs="+", metavar="PATH", help="example texts, in place of goals")
    add("--steps", type=int, default=_STEPS, help="default: %(default)s")
    add("--seed", type=int, default=0, help="default: %(default)s")
    add_reading_flags(parser)
    goal_flags.add_goals(parser, controls=False)
    args = parser.parse_args(argv)
    goal_flags.check_goals(parser, args)
    if goal_flags.steers(args) == bool(args.data):
        parser.error("give either goals (--about, --tone, -B, -D) or --data")
    _check_numbers(args.steps, args.seed)

    load_tensorflow()
    import gpt_keras
    from gpt_keras_common.files import check_new
    from training.fitting.examples import read_passages

    check_new(args.out, ".keras")
    steer = goal_flags.goals(args)
    texts: Sequence[str] = ()
    if args.data:
        texts = read_passages(args.data, args.seed, args.unwrap, args.text_column)
    model = gpt_keras.load(args.model)
    train_control(model, args.out, steer=steer, texts=texts, steps=args.steps, seed=args.seed, progress=True)
    given = ["--model", args.model, "--control", args.out]
    print(f"steer with: python -m decoding.generate {shlex.join(given)}")


if __name__ == "__main__":
    main()
