"""Finds members whose scores on `data` look too good. An honest member can too, so this only warns."""

from collections.abc import Collection

import numpy as np

from ensembles.combiners.fit_data import FitData

MIN_ERRORS = 10  # that the other members must make, for one member's lack of them to mean anything
MIN_ROWS = 30
# How many times lower than the other members' a loss must be: in wrong answers, and in squared error.
FEWER_ERRORS, SMALLER_SQUARES = 10, 6


def too_good(fit_data: FitData, cleared: Collection[int]) -> dict[str, str]:
    """By member's name, what is suspect. It continues a sentence whose subject is the member.

    The `cleared` members were not trained on `data`, so they show how good an honest member can be.
    """
    roster, rows = fit_data.roster, len(fit_data)
    if fit_data.labels is None or len(roster) < 2 or rows < MIN_ROWS:
        return {}
    losses, found = fit_data.losses.sum(axis=0), {}
    # For a member in the better half, this is the median of the others.
    usual = min([np.median(np.sort(losses)[1:]), *losses[list(cleared)]])
    for name, loss in zip(roster.names, losses, strict=True):
        if roster.is_regression and loss < usual / SMALLER_SQUARES:
            found[name] = (
                f"has an RMSE of {(loss / rows) ** 0.5:.4g} on `data`, where others have about "
                f"{(usual / rows) ** 0.5:.4g}"
            )
        elif not roster.is_regression and usual >= MIN_ERRORS and loss < usual / FEWER_ERRORS:
            found[name] = (
                f"is wrong on {loss:,.0f} of the {rows:,} rows of `data`, where others are wrong "
                f"on about {usual:,.0f}"
            )
    return found
