"""What the combiners with `adapt: true` share: their interface, and the two fits that they use.

An adaptive combiner is stored as `data` taught it, and never changes. `refit` finds parameters from the
latest labelled rows alone, and `revised` gives the combiner that uses them. Nothing else is carried from one
refit to the next, so a label counts once however often it is sent, and a corrected label replaces the wrong
one.
"""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from ensembles.combiners.combiner import Combiner
from ensembles.combiners.fit_data import FitData
from ensembles.data.table import Floats, Indices
from ensembles.errors import BuildError

MAX_MEMBERS = 500  # A refit's time grows with the cube of their number.
MIN_LABELS = 20  # before the first refit
PULL = 10  # The pull toward what `data` taught, in units of one typical row's squared error.
WILD = 10  # A target this many typical errors away from the members is taken for a mistake, and clipped.


class Adaptive(Combiner, ABC):
    memory: ClassVar[int]  # how many of the latest labelled rows a refit reads

    @property
    def adapts(self) -> bool:
        return True

    @abstractmethod
    def refit(self, recent: FitData, *, shown: bool = True) -> Floats:
        """The parameters for these labelled rows, of which the latest is last.

        Without `shown`, no time is spent on weights that replies would only display.
        """

    @abstractmethod
    def revised(self, parameters: Floats) -> Combiner:
        """The combiner that answers with what `refit` gave."""


def require_adaptable(fit_data: FitData) -> None:
    fit_data.require_labels("The starting point of `adapt`")
    if len(fit_data.roster) > MAX_MEMBERS:
        raise BuildError(
            f"`adapt` is for up to {MAX_MEMBERS} members, and there are {len(fit_data.roster):,}. "
            "Nest them in groups, whose weights then adapt.",
            code="bad_definition",
        )


def typical_error(blend: Floats, fit_data: FitData) -> float:
    """The squared error of a typical row of `data`, which is never 0, so that it can serve as a unit.

    That is the mean, unless a few rows make most of the error. A refit then rests on those few, and needs a
    stronger pull to keep it from following their luck.
    """
    errors = np.square(blend - fit_data.ideal).sum(axis=1)
    size = float(np.square(fit_data.ideal).mean())
    mean = max(errors.mean(), 1e-12 * size + 1e-100 if fit_data.roster.is_regression else 1 / len(errors))
    return float(mean * np.clip(0.3 * np.square(errors / mean).mean(), 1, 20))


def tamed_targets(recent: FitData, error: float) -> Floats:
    """A regression's targets, with the wild ones clipped: one mistyped label would outweigh all the rest.

    Distances are from the median member, and in units of the rows' own spread where that is over `error`'s.
    So neither a broken member nor a change in all the targets makes a label wild.
    """
    middle = np.median(recent.panel.values[:, :, 0], axis=0)
    offset = np.median(gaps := recent.truth - middle)
    reach = WILD * max(error**0.5, float(np.median(np.abs(gaps - offset))))
    tamed: Floats = recent.truth.clip(middle + offset - reach, middle + offset + reach)
    return tamed


def least_on_simplex(gram: Floats) -> Floats:
    """The weights w, at least 0 and with a sum of 1, that minimise w'Gw for a positive semi-definite G.

    With G = R'R, non-negative least squares on |Ru|² + (Σu − 1)² gives a multiple of them.
    """
    from scipy.optimize import nnls

    # A broken member's errors may be many orders of magnitude above the others', so all are scaled alike.
    sizes = np.sqrt(gram.diagonal().clip(min=1e-200))
    values, vectors = np.linalg.eigh(gram / np.outer(sizes, sizes))
    # The floor makes equal members share their weight, and keeps the solver's equations regular.
    root = np.sqrt(values.clip(min=1e-10))[:, None] * vectors.T
    scales, count = sizes.min() / sizes, len(gram)
    weights: Floats = scales * nnls(np.vstack([root, scales]), np.eye(count + 1)[-1], maxiter=100 * count)[0]
    return weights / float(weights.sum())


def logistic_change(scores: Floats, evidence: Floats, truth: Indices) -> tuple[Floats, Floats]:
    """The changes to a logistic regression that minimise its log loss plus PULL/2 times their squares.

    `scores` is rows by outputs, and for two classes there is one output. The changes are a multiple of each
    member's `evidence` (members by rows by outputs), and a shift of each output.
    """
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    members, rows, outputs = evidence.shape
    flat, right = evidence.reshape(members, -1), (np.arange(rows), truth)

    def loss(change: Floats) -> tuple[float, Floats]:
        moved = scores + (change[:members] @ flat).reshape(rows, outputs) + change[members:]
        logs = log_softmax(np.hstack([np.zeros((rows, 1)), moved]) if outputs == 1 else moved, axis=1)
        errors = np.exp(logs)
        errors[right] -= 1
        errors = errors[:, -outputs:]
        slopes = np.concatenate([flat @ errors.ravel(), errors.sum(axis=0)])
        return PULL / 2 * change @ change - logs[right].sum(), slopes + PULL * change

    change = minimize(loss, np.zeros(members + outputs), jac=True, method="L-BFGS-B").x
    return change[:members], change[members:]


def linear_change(answers: Floats, numbers: Floats, targets: Floats, error: float) -> tuple[Floats, Floats]:
    """The same for a linear regression on the members' `numbers`, whose squared errors are about `error`.

    Regressors are nearly collinear, and here no simplex holds them, so the pull is three times as strong.
    """
    centre, unit = targets.mean(), error**0.5
    columns = np.column_stack([(numbers - centre) / unit, np.ones(len(targets))])
    system = np.vstack([columns, (3 * PULL) ** 0.5 * np.eye(columns.shape[1])])
    wanted = np.concatenate([(targets - answers) / unit, np.zeros(columns.shape[1])])
    sizes = np.linalg.norm(system, axis=0)
    change = np.linalg.lstsq(system / sizes, wanted, rcond=None)[0] / sizes
    return change[:-1], change[-1:] * unit - centre * change[:-1].sum()
