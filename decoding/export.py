"""Write a model for use without this package: a SavedModel, a LiteRT program, or for transformers or peft."""

from collections.abc import Sequence
from pathlib import Path

from decoding.terminal import goal_flags
from gpt_keras_common.commands import Parser, command, load_tensorflow
from gpt_keras_common.files import atomic_folder, check_new, lack_of_room


@command
def main(argv: Sequence[str] | None = None) -> None:
    parser = Parser("decoding.export", __doc__)
    parser.add_model()
    parser.add_argument("--out", required=True, metavar="DIR", help="a new or empty folder")
    parser.add_argument(
        "--format",
        choices=("saved_model", "litert", "hf", "peft"),
        default="saved_model",
        help="default: %(default)s",
    )
    goal_flags.add_goals(parser)
    args = parser.parse_args(argv)
    goal_flags.check_goals(parser, args)
    if args.format != "saved_model" and goal_flags.steers(args):
        parser.error(f"the format {args.format} holds the model alone, so it cannot steer")

    out = Path(args.out).expanduser()
    check_new(out)

    load_tensorflow()
    import tensorflow as tf
    from safetensors import SafetensorError

    import gpt_keras
    from decoding.exports.saved_model import write_saved_model
    from gpt_keras.formats.hugging_face import write_checkpoint
    from gpt_keras.formats.peft import write_adapter

    steer = goal_flags.goals(args)
    try:
        with atomic_folder(out) as folder:
            if args.format == "peft":
                write_adapter(args.model, folder)
            elif args.format == "litert":
                from decoding.exports.litert import write_litert  # It needs an optional package.

                write_litert(gpt_keras.load(args.model), folder)
            elif args.format == "hf":
                write_checkpoint(gpt_keras.load(args.model), folder)
            else:
                write_saved_model(gpt_keras.load(args.model), steer, folder)
    except (OSError, SafetensorError, tf.errors.OpError) as error:
        cause = lack_of_room(error)
        if cause is None:
            raise
        raise OSError(f"could not write {out}: {cause}. Make room, or choose another --out") from error
    print(f"Wrote {args.out}")


if __name__ == "__main__":
    main()
