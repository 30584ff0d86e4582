"""A decision threshold: of two classes, the chosen one is the answer once its probability is high enough."""

from collections.abc import Mapping, Sequence

import numpy as np

from ensembles.data.schema import Label, Labels
from ensembles.data.table import Floats, Indices
from ensembles.errors import BuildError, quoted, suggestion

# Two probabilities that differ by less than this count as equal, since rounding alone can explain the gap.
TIE = 1e-12

Threshold = tuple[int, float]  # the index of the chosen class, and the probability that it must reach


def apply_threshold(probabilities: Floats, threshold: Threshold) -> Indices:
    """The index of the class to answer. The last axis of `probabilities` holds the two classes."""
    chosen, least = threshold
    return np.where(probabilities[..., chosen] >= least - TIE, chosen, 1 - chosen)


def threshold_of(written: Mapping[str, float] | None, classes: Sequence[Label] | None) -> Threshold | None:
    """A definition's `threshold`, checked against the ensemble's classes."""
    if not written:
        return None
    if not classes or len(classes) != 2:
        have = f"there are {len(classes)}" if classes else "these members are regressors"
        raise BuildError(f"`threshold` is for two classes, and {have}. Leave it out.", code="wrong_task")
    ((label, probability),) = written.items()
    if (chosen := Labels(classes).find(label)) is None:
        raise BuildError(
            f"`threshold` names {quoted(label)}, which is not a class. {suggestion(label, classes)}",
            code="class_mismatch",
        )
    return chosen, probability
