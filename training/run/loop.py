"""The training loop: set a run up, or take it up again, and step it to the end."""

import math
import shutil
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace

from data.batches import Rows, cut_rows, ordered_batches, shuffled_batches
from data.books import Progress
from data.corpus import Corpus, is_corpus
from data.corpus_cache import find_corpus, open_corpus
from data.recipe import RECIPE_VERSION
from gpt_keras_common.files import atomic_write
from training.run.checkpoint_files import checkpoint_path
from training.run.checkpoints import Checkpoint, best_record, latest_checkpoint, save_checkpoint
from training.run.devices import choose_strategy, replica_sum, worker_index
from training.run.history import Record, draw_curves, write_metrics
from training.run.out_of_memory import check_memory
from training.run.rates import learning_rate, suited_peak
from training.run.run_folder import RunFolder
from training.run.run_settings import DEFAULT_CONTEXT, LONGEST_DEFAULT_CONTEXT, Settings
from training.run.scoring import Scorer, row_length
from training.run.step import Stepper
from training.run.trainee import open_trainee


def by_length(rows: Rows, pad_to: int | None) -> Rows:
    """Rows of like length share a batch, whose width is one of a few, or else a multiple of `pad_to`."""
    if pad_to is None:
        return rows.grouped_by_length()
    return replace(rows, narrower_widths=tuple(range(pad_to, rows.context, pad_to)))


class Run:
    """A model, its data and its optimizer, ready to train. Nothing is written to `folder` before `train`.

    To resume, pass `folder.read_settings()` and `resume=True`.
    """

    def __init__(
        self,
        settings: Settings,
        folder: RunFolder,
        *,
        resume: bool = False,
        overwrite: bool = False,
        progress: Progress = iter,
    ) -> None:
        self.settings, self.folder = settings, folder
        self._resume, self._overwrite = resume, overwrite
        self._is_chief = not worker_index()
        self._strategy = choose_strategy()
        replicas = self._strategy.num_replicas_in_sync
        if settings.batch_size % replicas:
            raise ValueError(
                f"batch_size must be a multiple of the {replicas} devices, got {settings.batch_size}"
            )

        checkpoint = latest_checkpoint(folder.checkpoints) if resume else None
        self._trainee = open_trainee(
            settings, checkpoint.path if checkpoint else None, self._strategy, progress
        )
        self.model = self._trainee.model
        if self._trainee.base and not resume:
            folder.check_spares(self._trainee.base.name)
        self._checked_context(DEFAULT_CONTEXT)  # Before the slow reading.

        corpus = self._open_corpus(checkpoint, progress)
        if corpus.conversations:
            self.model.tokenizer = self.model.tokenizer.for_chat()
        fitting = min(max(DEFAULT_CONTEXT, corpus.longest_conversation), LONGEST_DEFAULT_CONTEXT)
        context = self._checked_context(fitting)
        self.split = settings.recipe.split(corpus)
        self.rows = cut_rows(corpus, self.split.training, context, settings.layout)
        held_out = cut_rows(corpus, self.split.validation, context, settings.layout)
        self.validation_rows = held_out.thinned(settings.validation_tokens)
        if settings.layout == "paragraphs" or corpus.conversations:
            self.rows = by_length(self.rows, settings.pad_to)
            self.validation_rows = self.validation_rows.grouped_by_length()

        if not resume:  # The rate is stored with the run, which keeps it whatever the defaults become.
            peak = suited_peak(settings, self.model.config, is_new_task=corpus.conversations > 0)
            self.settings = replace(settings, lr=peak)
        self._scorer = Scorer(self.model)
        self._stepper = Stepper(self.model, settings, self._strategy)
        self.history = checkpoint.history if checkpoint else []
        # Text that was prepared again may have fewer rows than the run has read.
        self.steps = max(settings.total_steps(len(self.rows)), self.step + 1)
        self.best: Record | None = None  # The step whose weights are the result, once that is saved.
        self._check_workers_agree()
        if checkpoint:
            checkpoint.restore_optimizer(self._stepper.variables)
            if checkpoint.corpus_checksum != corpus.checksum:
                self._restart_scores()

    def _checked_context(self, default: int) -> int:
        context = row_length(self.model, self.settings.context, default)
        check_memory(self.model, self.settings.batch_size // self._strategy.num_replicas_in_sync * context)
        return context

    def _open_corpus(self, checkpoint: Checkpoint | None, progress: Progress) -> Corpus:
        data, recipe, tokenizer = self.settings.data, self.settings.recipe, self.model.tokenizer
        had_other_rules = recipe.version != RECIPE_VERSION and not any(map(is_corpus, data))
        if checkpoint and had_other_rules:
            if stored := find_corpus(checkpoint.corpus_checksum, tokenizer):
                return stored
            warnings.warn("this run's corpus is gone, so its text is prepared by today's rules", stacklevel=1)
        corpus = open_corpus(data, tokenizer, progress, recipe)
        if checkpoint and checkpoint.corpus_checksum != corpus.checksum and not had_other_rules:
            raise ValueError(
                f"the data has changed since {checkpoint.path} was saved; start a new run from it"
            )
        return corpus

    def _restart_scores(self) -> None:
        """Perplexities on other tokens do not compare with those to come."""
        warnings.warn(f"the tokens differ, so validation starts afresh from step {self.step}", stacklevel=1)
        self.history = [replace(record, validation_perplexity=None) for record in self.history]
        self.history[-1] = replace(self.history[-1], validation_perplexity=self._validate(self.step))

    def _check_workers_agree(self) -> None:
        """Each sums its data, its place and its length into one number, which must be the same for all."""
        summary = self.rows.corpus.checksum + len(self.history) + self.steps * 2**20
        if replica_sum(self._strategy, summary) != summary * self._strategy.num_replicas_in_sync:
            raise ValueError(
                "the workers differ: give each the same flags and data, and one shared --out folder"
            )

    @property
    def step(self) -> int:
        """The number of updates made so far."""
        return self.history[-1].step if self.history else 0

    def train(self, should_stop: Callable[[], bool] = lambda: False) -> Iterator[Record]:
        """Yield a record for each step, once anything due at that step has been saved.

        When `should_stop` is true on any worker, the run saves a checkpoint and ends early.
        """
        with ExitStack() as stack:
            if self._is_chief:
                stack.enter_context(self.folder.locked())
                if not self._resume:
                    self.folder.check_free(self.settings, self._overwrite)
                    self.folder.begin(self.settings)
            if not self.history:
                self.history.append(Record(step=0, validation_perplexity=self._validate(0)))
                if self._is_chief:
                    self._save_checkpoint()  # The start is the result if no step beats it.
                yield self.history[0]
            yield from self._train(should_stop)

    def _train(self, should_stop: Callable[[], bool]) -> Iterator[Record]:
        batches = shuffled_batches(
            self.rows, self.settings.rows_per_step, self.settings.seed, first=self.step
        )
        for batch in batches.take(self.steps - self.step):
            started = time.perf_counter()
            rate = learning_rate(self.settings, self.step, self.steps)
            loss = self._stepper(batch, self.step, rate)
            _, _, mask_BT = batch
            speed = float(mask_BT.numpy().sum()) / (time.perf_counter() - started)
            record = Record(step=self.step + 1, loss=loss, rate=rate, tokens_per_second=round(speed, 1))
            due = record.step % self.settings.validate_every == 0 or record.step == self.steps
            if due:
                record = replace(record, validation_perplexity=self._validate(record.step))
            self.history.append(record)
            stop = replica_sum(self._strategy, should_stop()) > 0
            if self._is_chief and (due or stop):
                self._save()
            yield record
            if stop:
                return

    def _validate(self, step: int) -> float:
        # Every worker scores all the rows, so that all of them stop together if the model has diverged.
        size = self.settings.batch_size // self._strategy.num_replicas_in_sync
        perplexity = self._scorer.perplexity(ordered_batches(self.validation_rows, size))
        if not math.isfinite(perplexity):
            raise FloatingPointError(f"the validation perplexity is not finite at step {step}")
        return perplexity

    def _save(self) -> None:
        finished = self.step == self.steps
        if not finished:
            self._save_checkpoint()
        write_metrics(self.history, self.folder.metrics)
        draw_curves({"": self.history}, self.folder.curves)
        if finished:
            self._save_result()

    def _save_checkpoint(self) -> None:
        checksum = self.rows.corpus.checksum
        save_checkpoint(
            self.folder.checkpoints, self._trainee, self._stepper.variables, self.history, checksum
        )

    def _save_result(self) -> None:
        """The weights that validated best."""
        self.best, result = best_record(self.folder.checkpoints, self.history), self.folder.model
        if self.best.step == self.step:
            self._trainee.save(self.folder.path)
        else:
            with atomic_write(result) as partial:
                shutil.copyfile(
                    checkpoint_path(self.folder.checkpoints, self.best.step) / result.name, partial
                )
        self.folder.clear_checkpoints()
