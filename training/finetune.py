"""Fine-tune a model on books or conversations, or train a new one."""

import argparse
import errno
import functools
import shlex
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm import tqdm

from data.books import check_paths, reading_bar
from data.download import download_books, starter_books, with_downloads_restored
from gpt_keras_common.commands import command, load_tensorflow, notice, one_line
from training.run.devices import check_private_network, worker_index
from training.run.finetune_flags import build_parser
from training.run.run_folder import RunFolder
from training.run.run_settings import Settings

if TYPE_CHECKING:
    from training.run.history import Record
    from training.run.loop import Run

_PROMPT, _QUESTION = "Once upon a time", "Who are you?"
_MAX_SAMPLE_LENGTH = 1000
_INTERRUPTED = 130


@command
def main(argv: Sequence[str] | None = None) -> None:
    parser = build_parser(__doc__)
    args = parser.parse_args(argv)
    if args.out:
        folder = RunFolder(args.out.expanduser())
    else:
        folder = RunFolder.latest() if args.resume else RunFolder.fresh()
    stored = folder.read_settings() if args.resume else None
    try:
        settings = _settings(args, stored)
    except ValueError as error:
        parser.error(str(error))
    if args.resume and folder.model.exists():
        if folder.checkpoints.exists() and not worker_index():  # The run was killed as it finished.
            with folder.locked():
                folder.clear_checkpoints()
        notice(f"The run in {folder.path} has finished. To train on from it, give it as --model.")
        return
    if worker_index() is not None and not args.allow_public_address:
        check_private_network()
    if not worker_index() and not args.resume:
        folder.check_free(settings, args.overwrite)
    settings = replace(settings, data=_data_paths(settings.data, args.books, args.resume))

    load_tensorflow()
    from training.run.loop import Run
    from training.run.out_of_memory import explain_out_of_memory

    with explain_out_of_memory("lower --batch_size (--accumulate makes up for it) or --context"):
        run = Run(settings, folder, resume=args.resume, overwrite=args.overwrite, progress=reading_bar)
        with _explain_failure(run), _stop_requests() as should_stop:
            _follow(run, should_stop, args.sample_length)

    where = shlex.quote(str(folder.path))
    if run.step < run.steps:
        notice(
            f"Saved at step {run.step}. Continue with:\n  python -m training.finetune --resume --out {where}"
        )
        raise SystemExit(_INTERRUPTED)
    if run.best:
        print(_outcome(run.history, run.best))
        print(f"Saved the weights of step {run.best.step} as {folder.model}. Try them with:")
        chat = f" --chat --prompt {shlex.quote(_QUESTION)}" if run.rows.corpus.conversations else ""
        print(f"  python -m decoding.generate --model {where} --top_p 0.9{chat}")


def _outcome(history: list["Record"], best: "Record") -> str:
    first, *_, last = (record for record in history if record.validation_perplexity)
    start, lowest, end = (f"{record.validation_perplexity:.2f}" for record in (first, best, last))
    if best is first:
        return (
            f"No step beat the validation perplexity of {start} at step {first.step}; it ended at {end}."
            " Try more text, fewer --steps or a lower --lr."
        )
    afterwards = "" if best is last else f", and ended at {end}"
    return f"Validation perplexity went from {start} to {lowest} at step {best.step}{afterwards}."


def _settings(args: argparse.Namespace, stored: Settings | None) -> Settings:
    given = {field.name: getattr(args, field.name) for field in fields(Settings) if field.name in args}
    if "from_scratch" in given and "model" in given:
        raise ValueError("give --model or --from_scratch, not both")
    if "vocab_size" in given and "from_scratch" not in given:
        raise ValueError("--vocab_size needs --from_scratch: a trained model keeps its vocabulary")
    if not 0 <= args.sample_length <= _MAX_SAMPLE_LENGTH:
        raise ValueError(f"sample_length must be from 0 to {_MAX_SAMPLE_LENGTH}, got {args.sample_length}")
    # Paths are stored whole, so that the run resumes from any folder.
    if "data" in given:
        given["data"] = tuple(str(Path(path).expanduser().resolve()) for path in given["data"])
    if "model" in given and (path := Path(given["model"]).expanduser()).exists():
        given["model"] = str(path.resolve())
    if stored is None:
        return Settings(**given)
    if args.books:  # The stored data holds the downloaded books as well.
        given.pop("data", None)
    for name, value in given.items():
        if value != getattr(stored, name):
            raise ValueError(
                f"--resume keeps the run's settings: {name} is {getattr(stored, name)}, not {value}"
            )
    return stored


def _data_paths(data: Sequence[str], book_numbers: Sequence[int], resume: bool) -> tuple[str, ...]:
    """The user's own paths, and then the downloaded books."""
    if resume:
        return tuple(with_downloads_restored(data))
    check_paths(data)
    downloads = download_books(book_numbers) if data or book_numbers else starter_books()
    return (*data, *(str(path.resolve()) for path in downloads))


def _follow(run: "Run", should_stop: Callable[[], bool], sample_length: int) -> None:
    """Train, showing progress, each validation and a sample."""
    from training.run.out_of_memory import trained_weights

    notice(
        f"Training {trained_weights(run.model):,} weights into {run.folder.path}, and validating on"
        f" {run.validation_rows.token_count:,} tokens from {_held_out(run)}.\n{_coverage(run)}"
    )
    with tqdm(desc="training", total=run.steps, initial=run.step, unit="step", dynamic_ncols=True) as bar:
        for record in run.train(should_stop):
            if record.step:
                status = (
                    f"loss {record.loss:.3f}, rate {record.rate:.2e}, {record.tokens_per_second:.0f} tokens/s"
                )
                bar.set_postfix_str(status, refresh=False)
                bar.update()
            if record.validation_perplexity is None or worker_index():
                continue
            report = f"step {record.step}: validation perplexity {record.validation_perplexity:.2f}"
            if sample_length and record.step and not should_stop():
                report += f"\n  {_sample(run, sample_length)}"
            with bar.external_write_mode():
                notice(report)


def _coverage(run: "Run") -> str:
    from data.batches import tokens_served

    read = tokens_served(run.rows, run.settings.rows_per_step, run.settings.seed, run.steps)
    total = run.rows.token_count
    if read < total:
        return f"The run reads {read:,} of the {total:,} training tokens; --epochs 1 reads them all."
    return f"The run reads {read:,} tokens: {read / total:.1f} times the {total:,} training tokens."


def _held_out(run: "Run") -> str:
    count = len(run.split.held_out)
    if count:
        return "1 held-out book" if count == 1 else f"{count} held-out books"
    if run.rows.corpus.conversations:
        return "the last conversations"
    return "the end of the text" if len(run.split.validation) == 1 else "the end of each book"


def _sample(run: "Run", length: int) -> str:
    """The seed is the same each time, so that what changes is the model."""
    from decoding import generate_text

    write = functools.partial(generate_text, run.model, length=length, seed=run.settings.seed, top_p=0.9)
    try:
        if run.rows.corpus.conversations:
            return one_line(f"{_QUESTION} {write(messages=[{'role': 'user', 'content': _QUESTION}])}")
        return one_line(_PROMPT + write(_PROMPT))
    except ValueError as error:  # No reason to end a long run.
        return f"no sample: {one_line(error)}"


@contextmanager
def _stop_requests() -> Iterator[Callable[[], bool]]:
    """Note a first Ctrl-C or SIGTERM, so that the step can end and be saved. A second acts as usual."""
    requested = threading.Event()
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    usual = {number: signal.getsignal(number) for number in numbers}

    def request(number: int, _: object) -> None:
        requested.set()
        signal.signal(number, usual[signal.Signals(number)])

    try:
        for number in usual:
            signal.signal(number, request)
        yield requested.is_set
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)


@contextmanager
def _explain_failure(run: "Run") -> Iterator[None]:
    """Say why the run stopped, and what is left of it."""
    import tensorflow as tf

    from training.run.checkpoints import latest_checkpoint

    def remains() -> str:
        checkpoint = latest_checkpoint(run.folder.checkpoints)
        return (
            f"the last good checkpoint is {checkpoint.path}" if checkpoint else "no checkpoint was saved yet"
        )

    try:
        yield
    except FloatingPointError as error:
        raise ValueError(f"{error}; {remains()}. Start a new run with a lower --lr") from error
    except (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError) as error:
        raise ConnectionError(
            f"lost a worker; {remains()}. Start every worker again with --resume"
        ) from error
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OSError(f"the disk is full; {remains()}. Make room and --resume") from error


if __name__ == "__main__":
    main()
