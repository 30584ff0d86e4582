"""Cross-validates the recipes within a time limit.

Every recipe first has a trial: a search for its open setting on one fold, or on several if they are small.
Those that earn a weight in a vote of the trials are then fitted on every fold, the heaviest first. No fit is
stopped early on the rows that it is scored on, which would flatter its scores.
"""

import io
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import fmean, geometric_mean
from typing import Any, TypeVar

import joblib
import numpy as np
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

from ensembles import threads
from ensembles.combiners.fit_data import assign_folds
from ensembles.data.table import Floats, Indices
from ensembles.errors import quoted
from ensembles.members.introspection import cause
from ensembles.members.thread_limits import quiet_single_thread
from ensembles.train.columns import TrainingTable
from ensembles.train.combining import greedy_weights
from ensembles.train.encoders import Encoding, encoder
from ensembles.train.recipes import Recipe
from ensembles.train.searches import Split, Watch, answers_of, loss_of

FOLDS = 5
NO_FOLD = -1  # marks a class's only row, which every fold trains on
TRIAL_ROWS = 2000  # Trials use as many folds as it takes to hold out this many rows.
TRIAL_SHARE = 0.35  # of the time
OVERBOOKING = 1.5  # Most trials end early, so each may take more than its share.
LEAST_WEIGHT = 0.03
LEAST_MEMBERS = 3
# A model may get fewer rounds than its trial found, to fit in the time, or more if it was still improving.
LEAST_GROWTH, MOST_GROWTH = 0.5, 3.0
PLANNED_SHARE = 0.9  # of the time left, since a trial does not time the saving and the last answers

T = TypeVar("T")


@dataclass(frozen=True)
class Trial:
    value: float  # of the recipe's setting
    answers: Floats
    seconds: float  # that all folds will take
    cut_short: bool


@dataclass(frozen=True)
class Trained:
    recipe: Recipe
    files: list[bytes]  # a saved pipeline for each fold
    answers: Floats  # out of fold, for the rows that have a fold


@dataclass
class CrossValidation:
    table: TrainingTable
    deadline: float  # by `time.monotonic`
    say: Callable[[str], None]
    progress: Callable[[str], None]
    hurried: bool = False  # whether the time limit changed anything
    _encoded: dict[tuple[Encoding, int], tuple[Any, Split]] = field(default_factory=dict)
    _encoding_seconds: dict[Encoding, float] = field(default_factory=dict)  # for one fold

    def __post_init__(self) -> None:
        codes = self.table.codes if self.table.classified else None
        self.fold: Indices = assign_folds(len(self.table.rows), codes, FOLDS)
        if codes is not None:
            self.fold[np.bincount(codes)[codes] == 1] = NO_FOLD

    def members(self, recipes: dict[str, Recipe]) -> dict[str, Trained]:
        """At least one is fitted, however late it is, unless every recipe fails."""
        folds = range(min(FOLDS, math.ceil(TRIAL_ROWS * FOLDS / len(self.fold))))
        trials = self._trials(recipes, folds)
        waiting = self._promising(trials, np.concatenate([self.table.codes[self.fold == f] for f in folds]))
        members: dict[str, Trained] = {}
        while waiting:
            name = waiting.pop(0)
            recipe, trial = recipes[name], trials[name]
            left = PLANNED_SHARE * (self.deadline - time.monotonic() - self._seconds_to_encode(recipe))
            # How many times its trial's length there is time for: alone, and beside those that wait.
            alone, shared = left / trial.seconds, left / sum(trials[n].seconds for n in (name, *waiting))
            self.hurried |= alone < 1
            if members and alone < (LEAST_GROWTH if recipe.grows else 1):
                continue
            value = trial.value
            if recipe.grows:
                wanted = min(max(shared, 1), MOST_GROWTH) if trial.cut_short else 1
                value = max(1, value * min(wanted, alone))
            self.progress(f"Training {name}")
            if member := self._attempt(name, self._fitted, recipe, value, bool(members)):
                members[name] = member
        return members

    def _trials(self, recipes: dict[str, Recipe], folds: range) -> dict[str, Trial]:
        now, trials = time.monotonic(), dict[str, Trial]()
        end = now + (self.deadline - now) * max(TRIAL_SHARE, len(folds) / (len(folds) + FOLDS))
        efforts = sum(recipe.effort for recipe in recipes.values())
        for name, recipe in recipes.items():
            seconds = (end - time.monotonic()) * min(1, OVERBOOKING * recipe.effort / efforts)
            efforts -= recipe.effort
            if trials and seconds <= 0:
                self.hurried = True
                break
            self.progress(f"Trying {name}")
            if trial := self._attempt(name, self._trial, recipe, folds, seconds):
                trials[name] = trial
                self.hurried |= trial.cut_short
        return trials

    def _trial(self, recipe: Recipe, folds: range, seconds: float) -> Trial:
        unfitted, each = recipe.make(), seconds / _waves(len(folds), recipe)

        def search(fold: int) -> tuple[Watch, Floats]:
            split = self._split(recipe.encoding, fold)[1]
            watch = Watch(time.monotonic() + each, recipe.patience, recipe.least)
            return watch, recipe.search(clone(unfitted), split, watch)

        watches, answers = zip(*_each(search, folds, recipe), strict=True)
        value = geometric_mean(watch.best for watch in watches)
        a_fold = fmean(w.seconds * (value / w.best if recipe.grows else 1) for w in watches)
        cut_short = any(watch.cut_short for watch in watches)
        return Trial(value, np.concatenate(answers), a_fold * _waves(FOLDS, recipe), cut_short)

    def _promising(self, trials: dict[str, Trial], labels: Any) -> list[str]:
        if not trials:
            return []
        weights = greedy_weights({name: trial.answers for name, trial in trials.items()}, labels)
        ranked = sorted(trials, key=lambda name: (-weights[name], loss_of(trials[name].answers, labels)))
        return [name for n, name in enumerate(ranked) if n < LEAST_MEMBERS or weights[name] >= LEAST_WEIGHT]

    def _fitted(self, recipe: Recipe, value: float, may_give_up: bool) -> Trained | None:
        unfitted = recipe.make()
        whole = recipe.grows or isinstance(unfitted.get_params()[recipe.setting], int)
        unfitted.set_params(**{recipe.setting: round(value) if whole else value})
        labels = self.table.codes if recipe.on_codes else self.table.labels.to_numpy()
        taken: list[float] = []  # seconds, by each fold so far

        def fit(fold: int) -> tuple[bytes, Floats] | None:
            started = time.monotonic()
            if may_give_up and started + min(taken, default=0) > self.deadline:
                return None
            fitted, split = self._split(recipe.encoding, fold)
            model = clone(unfitted)
            if "random_state" in model.get_params():  # Models that differ more have a better mean.
                model.set_params(random_state=fold)
            model = recipe.fit(model, split.rows, labels[self.fold != fold])
            file = io.BytesIO()  # Saving a forest takes long enough to have to come before the deadline.
            joblib.dump(make_pipeline(fitted, model), file, compress=1)
            answers = answers_of(model, split.held_rows)
            taken.append(time.monotonic() - started)
            return file.getvalue(), answers

        fits = [each for each in _each(fit, range(FOLDS), recipe) if each]
        if len(fits) < FOLDS:
            self.hurried = True
            return None
        answers = np.empty((len(self.fold), self.table.width))
        for fold, (_, held) in enumerate(fits):
            answers[self.fold == fold] = held
        return Trained(recipe, [file for file, _ in fits], answers[self.fold != NO_FOLD])

    def _split(self, encoding: Encoding, fold: int) -> tuple[Any, Split]:
        """A fold's fitted encoder and its rows. Members with the same encoding share both."""
        if (encoding, fold) not in self._encoded:
            started, held = time.monotonic(), self.fold == fold
            rows, labels, fitted = self.table.rows, self.table.codes, encoder(self.table, encoding)
            seen = fitted.fit_transform(rows[~held], labels[~held])
            split = Split(seen, labels[~held], fitted.transform(rows[held]), labels[held])
            self._encoded[encoding, fold] = fitted, split
            self._encoding_seconds[encoding] = time.monotonic() - started
        return self._encoded[encoding, fold]

    def _seconds_to_encode(self, recipe: Recipe) -> float:
        missing = sum((recipe.encoding, fold) not in self._encoded for fold in range(FOLDS))
        return self._encoding_seconds[recipe.encoding] * _waves(missing, recipe)

    def _attempt(self, name: str, step: Callable[..., T], *arguments: Any) -> T | None:
        try:
            return step(*arguments)
        except Exception as error:  # Each library has errors of its own, and one may not even load.
            self.say(f"Left out the member {quoted(name)}, which failed with {cause(error)}.")
            return None


def _each(work: Callable[[int], T], folds: Sequence[int], recipe: Recipe) -> list[T]:
    """The folds share the cores. BLAS and OpenMP get one thread, so the number of cores changes no model."""

    def on_one_thread(fold: int) -> T:
        with quiet_single_thread(reproducible=True):
            return work(fold)

    return threads.parallel_map(on_one_thread, folds) if recipe.parallel else list(map(on_one_thread, folds))


def _waves(folds: int, recipe: Recipe) -> int:
    """How many fits' time this many folds take."""
    return math.ceil(folds / threads.budget()) if recipe.parallel else folds
