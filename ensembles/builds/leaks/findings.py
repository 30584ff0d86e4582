"""What a build, or `votary compare`, says about members that were or may have been trained on `data`."""

from collections.abc import Collection
from typing import NamedTuple

from ensembles.builds.leaks.evidence import direct_evidence, stores_rows
from ensembles.builds.leaks.too_good import too_good
from ensembles.combiners.fit_data import FitData
from ensembles.members.folds import Folded

MAX_WARNINGS = 10
_NAME_THE_FOLDS = " If `data` is its training table, name the column of folds in `data.fold`."


class Leaks(NamedTuple):
    shown: dict[str, str]  # by name, a sentence for each member that gives direct evidence
    warnings: list[str]  # for those, and for the members whose scores only look too good


def find_leaks(fit_data: FitData, known: Collection[str] = ()) -> Leaks:
    """`known` are the names of members to skip."""
    roster = fit_data.roster
    places = {name: m for m, name in enumerate(roster.names) if name not in known and fit_data.has_data}
    # A member that answers out of fold is known to have been trained on these rows.
    unseen = {name: m for name, m in places.items() if name not in fit_data.trained}
    leaks = direct_evidence(roster, fit_data.outputs.table, fit_data.labels, list(unseen.values()))
    shown = {
        leak.member: f"{roster.title(places[leak.member])} {leak.evidence}, so it was trained on those rows."
        + _NAME_THE_FOLDS * isinstance(roster.members[places[leak.member]], Folded)
        for leak in leaks
    }
    if fit_data.labels is None:  # There are no scores to warn of.
        return Leaks(shown, [])
    warnings = [
        f"{sentence} The scores on `data` are too good. Give `data` that no member has seen."
        for sentence in shown.values()
    ]
    cleared = [m for name, m in unseen.items() if name not in shown and stores_rows(roster.members[m])]
    warnings += [
        f"{roster.title(places[name])} {why}. If it was trained on those rows, the scores are too good, and "
        "a learned combiner trusts it too much: give `data` that no member has seen."
        for name, why in too_good(fit_data, cleared).items()
        if name in places and name not in shown
    ]
    return Leaks(shown, warnings[:MAX_WARNINGS])
