"""The bags, heads and controls that a request may name. All are read at the start, so a name is no path."""

import copy
import warnings
from collections.abc import Iterator
from pathlib import Path

from decoding import About, Classifier, Control, Tone, Topic
from decoding.engine.job import Job
from decoding.server.goal_fields import ASSETS, Wish
from decoding.settings import Settings
from decoding.steering import bags, shipped
from decoding.steering.goal import Goal
from decoding.terminal.goal_flags import class_for
from gpt_keras.adapters import Head
from gpt_keras.formats import keras_file
from gpt_keras.quantized_model import Model
from gpt_keras_common.text import class_name

NOUNS = {"bag_of_words": "bag", "discrim": "head", "control": "control"}
_BAG_SUFFIXES = (".txt", ".csv", ".tsv", ".json", ".jsonl", ".xlsx")


class Assets:
    """Those that are shipped and fit the model, and those of `folder`, which replace any of their names."""

    def __init__(self, model: Model, folder: Path | None) -> None:
        self._model = model
        # By kind and name, a goal for each class of a head, or else one goal under None.
        self.goals: dict[str, dict[str, dict[str | None, Goal]]] = {kind: {} for kind in ASSETS}
        self.files: dict[str, dict[str, str]] = {kind: {} for kind in ASSETS}
        for kind, name in _shipped():
            try:
                self._add(kind, name, name)
            except ValueError:  # It was made for another model.
                continue
        for file in sorted(folder.iterdir()) if folder else ():
            if file.is_file() and not file.name.startswith("."):
                self._add_file(file)

    def goal(self, wish: Wish) -> Goal:
        if wish.kind not in ASSETS:
            return (About if wish.kind == "about" else Tone)(wish.text, wish.weight, instead_of=wish.detail)
        known, name = self.goals[wish.kind], wish.text.lower()
        if name not in known:
            listed = ", ".join(known) or "none for this model"
            raise ValueError(f"unknown {NOUNS[wish.kind]} {wish.text!r:.60}; this server has {listed}")
        label = _class_of(name, wish.detail, list(known[name])) if wish.kind == "discrim" else None
        goal = copy.copy(known[name][label])  # The copy shares the tables that a bag has made.
        goal.weight = wish.weight
        return goal

    def _add_file(self, file: Path) -> None:
        """One that cannot be used is named and skipped: the folder may hold other models' heads too."""
        name = file.stem.lower()
        try:
            kind = _kind_of(file)
            if name in self.files[kind]:
                raise ValueError(f"{self.files[kind][name]} has the same name")
            self._add(kind, name, file)
            self.files[kind][name] = str(file)
        except (ValueError, OSError) as error:
            warnings.warn(f"skipped {file}: {error}", stacklevel=1)

    def _add(self, kind: str, name: str, source: str | Path) -> None:
        goals: dict[str | None, Goal]
        if kind == "discrim":
            classes = shipped.AdapterFiles(Head, "heads", source).for_model(self._model).classes
            goals = {label: Classifier(source, label) for label in classes}
        else:
            goals = {None: Topic(source) if kind == "bag_of_words" else Control(source)}
        if kind == "control":
            Job(self._model, goals[None], Settings())  # This checks it against the model.
        self.goals[kind][name] = goals


def _shipped() -> Iterator[tuple[str, str]]:
    yield from (("bag_of_words", name) for name in bags.shipped())
    yield from (("discrim", name) for name in shipped.files_by_name("heads"))
    yield from (("control", name) for name in shipped.files_by_name("controls"))


def _kind_of(file: Path) -> str:
    if file.suffix.lower() in _BAG_SUFFIXES:
        return "bag_of_words"
    if file.suffix.lower() == ".keras":
        with keras_file.reading(file):
            return "discrim" if keras_file.stored_class(file) == Head.__name__ else "control"
    raise ValueError(f"a bag's name ends in {', '.join(_BAG_SUFFIXES)}, and a head's or control's in .keras")


def _class_of(head: str, label: str | None, classes: list[str | None]) -> str | None:
    """By name or number, as `--class_label` takes it."""
    name = class_name(class_for(head, label) or "")
    for number, known in enumerate(classes):
        if name == known or (name == str(number) and name not in classes):
            return known
    raise ValueError(f"the head {head} needs a class_label among {', '.join(map(str, classes))}")
