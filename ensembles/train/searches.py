"""Finds the best value of a model's one open setting, such as its number of rounds, on one fold.

A search tries the values from the cheapest up, and tells a Watch of each. It returns the best one's answers.
"""

import math
import pickle
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ensembles.data.table import Floats
from ensembles.train import networks

LEAST_PROBABILITY = 1e-4
LEAST_GAIN = 1e-4  # the share by which a loss must fall to count as lower
FOREST_BYTES = 20 << 20  # of one fold's forest in memory


class Split(NamedTuple):
    """A fold's encoded rows. The labels are indices in the classes, or numbers."""

    rows: Any
    labels: Any
    held_rows: Any
    held_labels: Any


@dataclass
class Watch:
    """Early stopping, at the deadline or when the loss has stopped falling."""

    deadline: float
    patience: float  # how many times the best value to go on to
    least: float = 0  # the value to reach in any case, since a loss is erratic at first
    started: float = field(default_factory=time.monotonic)
    best: float = 0
    loss: float = math.inf
    seconds: float = 0  # until the best value was reached
    cut_short: bool = False  # whether the deadline ended the search
    _last: float = field(default_factory=time.monotonic)

    def stops(self, value: float, loss: float) -> bool:
        now = time.monotonic()
        step, self._last = now - self._last, now
        if loss < self.loss * (1 - LEAST_GAIN) or not self.best:
            self.best, self.loss, self.seconds = value, loss, now - self.started
        if value >= max(self.best * self.patience, self.least):
            return True
        self.cut_short = now + step > self.deadline
        return self.cut_short


Search = Callable[[Any, Split, Watch], Floats]


def answers_of(model: Any, rows: Any, **options: Any) -> Floats:
    """Rows by classes. A regression has one column."""
    method = getattr(model, "predict_proba", model.predict)
    return np.ascontiguousarray(method(rows, **options), np.float64).reshape(rows.shape[0], -1)


def loss_of(answers: Floats, labels: Any) -> float:
    """Log loss, or the mean squared error."""
    if answers.shape[1] == 1:
        return float(np.mean((answers[:, 0] - labels) ** 2))
    return float(-np.log(answers[np.arange(len(labels)), labels].clip(min=LEAST_PROBABILITY)).mean())


def _best(fitted: Iterator[tuple[float, Any]], split: Split, watch: Watch) -> Floats:
    for value, model in fitted:
        answers = answers_of(model, split.held_rows)
        stops = watch.stops(value, loss_of(answers, split.held_labels))
        if watch.best == value:
            best = answers
        if stops:
            break
    return best


def among(setting: str, values: Iterable[float]) -> Search:
    """Fits once for each value. A model with `warm_start` goes on from the value before."""

    def search(model: Any, split: Split, watch: Watch) -> Floats:
        fits = ((v, model.set_params(**{setting: v}).fit(split.rows, split.labels)) for v in values)
        return _best(fits, split, watch)

    return search


def epochs(model: Any, split: Split, watch: Watch) -> Floats:
    return _best(enumerate(networks.epochs(model, split.rows, split.labels), 1), split, watch)


def trees(model: Any, split: Split, watch: Watch) -> Floats:
    """More trees never hurt, so a forest takes as many as its time and its size allow."""
    most, started = model.n_estimators, time.monotonic()
    model.set_params(n_estimators=2, warm_start=True).fit(split.rows, split.labels)
    in_time = 2 * (watch.deadline - started) / (time.monotonic() - started)
    in_size = FOREST_BYTES / len(pickle.dumps(model.estimators_[0]))
    count = int(max(2, min(most, in_time, in_size)))
    return among("n_estimators", [count])(model, split, watch)


def lightgbm_rounds(model: Any, split: Split, watch: Watch) -> Floats:
    from lightgbm import EarlyStopException

    def after_round(state: Any) -> None:
        if watch.stops(state.iteration + 1, state.evaluation_result_list[0][2]):
            raise EarlyStopException(state.iteration, state.evaluation_result_list)

    held = [(split.held_rows, split.held_labels)]
    model.fit(split.rows, split.labels, eval_set=held, callbacks=[after_round])
    return answers_of(model, split.held_rows, num_iteration=int(watch.best))


def xgboost_rounds(model: Any, split: Split, watch: Watch) -> Floats:
    from xgboost.callback import TrainingCallback

    class AfterRound(TrainingCallback):  # type: ignore[misc]
        def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
            (losses,) = evals_log["validation_0"].values()
            return watch.stops(epoch + 1, losses[-1])

    model.set_params(callbacks=[AfterRound()])
    model.fit(split.rows, split.labels, eval_set=[(split.held_rows, split.held_labels)], verbose=False)
    return answers_of(model, split.held_rows, iteration_range=(0, int(watch.best)))


def catboost_rounds(model: Any, split: Split, watch: Watch) -> Floats:
    class AfterRound:
        def after_iteration(self, info: Any) -> bool:
            (losses,) = info.metrics["validation"].values()
            return not watch.stops(info.iteration, losses[-1])

    held = (split.held_rows, split.held_labels)
    model.fit(split.rows, split.labels, eval_set=held, use_best_model=False, callbacks=[AfterRound()])
    return answers_of(model, split.held_rows, ntree_end=int(watch.best), thread_count=1)
