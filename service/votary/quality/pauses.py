"""Why `adapt` must not learn from the labels that it has. Each function gives the reason, or None.

A member that breaks changes the answers, and the share of rows that get a label may change at any time. So
a labelled row is compared only with the rows that were answered at about the same time as it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ensembles.combiners.latest_rows import SHORTEST_RUN, UNLIKELY_RUN
from ensembles.data.schema import Label
from ensembles.data.table import Floats, Indices
from ensembles.errors import quoted
from votary.records.join import Mask
from votary.records.selection import unlike_the_rest

STRATUM = 25  # labelled rows that count as answered at about the same time
SPANS = (2, 8, 32)  # of the latest strata, tested beside all of them, so that a new bias shows early
# In standard deviations. The tests are repeated with every new label, so chance needs a wide berth.
CHANCE = 4.5
FEW_MISSING = 0.25  # of the other classes' rows that `data` would lead one to expect
FEW_UNTRUSTED = 20

_LATE = "If some labels come late or never, set `label_delay` and `default_label`."
_FIX = f"It resumes once recent rows of every kind have labels. {_LATE}"


def one_class(
    labels: Indices,
    times: Floats,
    unlabelled: Floats,
    shares: Floats,
    classes: Sequence[Label],
    default: Label | None = None,
) -> str | None:
    """Whether the latest labels are of one class for longer than chance allows, as others may be missing.

    `times` are the labelled rows', and `unlabelled` the other rows'. `shares` are the classes' in `data`. The
    earlier labels speak for a class that has become commoner.
    """
    latest = labels[-1]
    (others,) = (labels != latest).nonzero()
    earlier = int(others[-1]) + 1 if len(others) else 0
    run = len(labels) - earlier
    chance = shares[latest] ** run
    if earlier:  # By Laplace's rule of succession, which allows for how few they may be.
        chance = max(chance, np.prod(1 - (len(others) + 1) / np.arange(earlier + 2, len(labels) + 2)))
    if chance >= UNLIKELY_RUN or run < SHORTEST_RUN:
        return None
    said = f"The latest labels are all {quoted(classes[latest])}, and one class alone would mislead it."
    if classes[latest] == default:
        return f"{said} That is the `default_label`, so check that feedback still arrives in time."
    if not earlier:
        return f"{said} It resumes once another class has labels. {_LATE}"
    # Where nearly every row has a label, the traffic itself is of one class, as it may be at night.
    if np.count_nonzero(unlabelled >= times[earlier]) < FEW_MISSING * (1 - shares[latest]) * run:
        return None
    return f"{said} {_FIX}"


def unlike(
    times: Floats,
    has_label: Mask,
    answers: NDArray[Any],
    probabilities: Floats | None,
    classes: Sequence[Label] | None,
) -> str | None:
    """Whether the labelled rows are unlike the rest. None of the rows is later than the last labelled one."""
    if has_label.all():
        return None
    # Counted from the latest, which is stratum 0. The rows of one request have one time, and stay together.
    ends = np.unique(np.sort(times[has_label])[::-STRATUM])
    strata = len(ends) - 1 - ends.searchsorted(times)
    tests: list[tuple[NDArray[Any], Sequence[Label] | None, str]] = [(answers, classes, "a number")]
    if probabilities is not None:
        tests.append((probabilities.max(axis=1), None, "a highest probability"))
    for values, kinds, what in tests:
        for span in (len(ends), *(span for span in SPANS if span < len(ends))):
            rows = strata < span
            if how := unlike_the_rest(
                values[rows], has_label[rows], kinds, what, strata=strata[rows], chance=CHANCE
            ):
                return f"The labelled rows are unlike the rest: {how}. {_FIX}"
    return None


def only_untrusted(trusted: Floats, untrusted: Floats) -> str | None:
    """Whether trusted labels have stopped while others go on. Each array has the times at which they came."""
    later = int((untrusted > trusted.max(initial=0)).sum())
    usual = (len(untrusted) - later) / max(len(trusted), 1)  # for each trusted label
    if later < (max(FEW_UNTRUSTED, 10 * usual) if len(trusted) else 1):
        return None
    return (
        "Only untrusted labels arrive, and whoever may predict could steer it with those. Send labels with "
        "the admin token, or with one of VOTARY_FEEDBACK_KEYS."
    )
