"""The models of a cross-validation as one member, whose answer is their mean."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ensembles.data.schema import Schema
from ensembles.data.table import Indices, Table
from ensembles.errors import InputError, listed
from ensembles.members.compiled import CompiledMember
from ensembles.members.member import Loading, Member, Output
from ensembles.members.messages import unusable
from ensembles.members.native import NativeMember
from ensembles.stored import stored

MAX_FOLDS = 100


@stored("member.folded")
@dataclass(frozen=True, kw_only=True, eq=False)
class Folded(Member):
    """The mean of the models' probabilities, decision scores or numbers, or the majority of their labels."""

    models: tuple[Member, ...]

    @classmethod
    def of(cls, models: Sequence[Member]) -> "Folded":
        """Raises the rest of a sentence whose subject is the member, if the models do not go together."""
        require_count(len(models))
        widest = max(models, key=lambda model: len(model.classes or ()))
        for number, model in enumerate(models, 1):
            _require_alike(number, model, widest, models[0])
        native = next((model for model in models if not model.compiled), None)
        readings = {(each.subject, each.words): each for model in models for each in model.readings}
        digests = list(dict.fromkeys(model.digest for model in models))
        return cls(
            key=_hash(model.key for model in models),
            digest=digests[0] if len(digests) == 1 else f"sha256:{_hash(digests)}",
            type=f"{len(models)} folds of {' or '.join(dict.fromkeys(model.type for model in models))}",
            schema=Schema.merge(model.schema for model in models),
            classes=widest.classes,
            gives=widest.gives,
            why=native.why if native else None,
            cost=sum(model.cost for model in models),
            readings=tuple(readings.values()),
            revision=min(model.revision for model in models),
            depends_on_data=any(model.depends_on_data for model in models),
            models=tuple(models),
        )

    def run(self, table: Table, shared: dict[Any, Any]) -> Output:
        if self.gives in ("scores", "labels"):
            return self._elected([self.output_of(k, table, shared) for k in range(len(self.models))])
        # A model's own array may be one that other members share, so the sum starts as a copy.
        total = self.output_of(0, table, shared).values.copy()
        for k in range(1, len(self.models)):
            total += self.output_of(k, table, shared).values
        total /= len(self.models)
        return Output(total)

    def warm(self, loading: Loading) -> None:
        for model in self.models:
            model.warm(loading)

    def output_of(self, k: int, table: Table, shared: dict[Any, Any]) -> Output:
        """The k-th model's output, in this member's classes."""
        model, places = self.models[k], self._places[k]
        output = model.run(table.to(model.schema), shared)
        if places is None:
            return output
        if self.gives == "labels":
            return Output(output.values, places[output.votes])
        values = np.zeros((len(table), len(self.classes or ())))
        values[:, places] = output.values
        return Output(values)

    def out_of_fold(self, table: Table, folds: Indices) -> Output:
        """Each row's output from the model that `folds` names for it."""
        groups, outputs = [(folds == k).nonzero()[0] for k in range(len(self.models))], []
        for k, rows in enumerate(groups):
            try:
                outputs.append(self.output_of(k, table[rows], {}))
            except InputError as error:
                error.row = None if error.row is None else int(rows[error.row])
                raise
        order = np.concatenate(groups).argsort()
        values = np.concatenate([output.values for output in outputs])[order]
        if self.gives not in ("scores", "labels"):
            return Output(values)
        return Output(values, np.concatenate([np.asarray(output.votes) for output in outputs])[order])

    @cached_property
    def _places(self) -> tuple[Indices | None, ...]:
        """For each model that lacks a rare class, or lists them otherwise, the index of each of its own."""
        classes = self.classes or ()
        return tuple(
            None if model.classes == self.classes else np.array([*map(classes.index, model.classes or ())])
            for model in self.models
        )

    def _elected(self, outputs: list[Output]) -> Output:
        mean, classes = np.mean([output.values for output in outputs], axis=0), len(self.classes or ())
        if mean.shape[1] == 1:
            return Output(mean, (mean[:, 0] > 0).astype(np.intp))
        votes = np.array([output.votes for output in outputs])
        majority = (votes[:, :, None] == np.arange(classes)).sum(axis=0).argmax(axis=1)
        if mean.shape[1] != classes:
            return Output(mean, majority)
        # Scores that compare pairs of classes do not show the label by their largest.
        by_class = (votes == [output.values.argmax(axis=1) for output in outputs]).all(axis=0)
        return Output(mean, np.where(by_class, mean.argmax(axis=1), majority))


def require_count(models: int) -> None:
    if models < 2:
        raise unusable(
            f"has {models} model{'s' * (models != 1)} in `folds`. Give one for each fold, or name the list "
            "inside the file with `key`. A single model goes in `path`.",
            "bad_folds",
        )
    if models > MAX_FOLDS:
        raise unusable(f"has {models:,} models in `folds`, and the most is {MAX_FOLDS}.", "bad_folds")


def _require_alike(number: int, model: Member, widest: Member, first: Member) -> None:
    classes, fix = model.classes or (), "List only the models of one cross-validation."
    if not isinstance(model, CompiledMember | NativeMember):
        problem = "is itself made of members"
    elif model.gives != widest.gives:
        problem = f"gives {model.gives}, where another gives {widest.gives}"
    elif not set(classes) <= set(widest.classes or ()) or (
        model.gives == "scores" and classes != widest.classes
    ):
        problem = f"has the classes {listed(classes)}, where another has {listed(widest.classes or ())}"
    elif (model.schema.positional or first.schema.positional) and model.schema.names != first.schema.names:
        problem = f"takes the columns {listed(model.schema.names, 4)}, unlike the first"
    else:
        return
    raise unusable(f"has `folds` whose model {number} {problem}. {fix}", "bad_folds")


def _hash(parts: Iterable[str]) -> str:
    return hashlib.sha256(" ".join(("folds", *parts)).encode()).hexdigest()
