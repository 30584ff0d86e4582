"""An ensemble with `adapt: true` at a later revision: the same members, under a refitted combiner."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ensembles.combiners.adaptive import Adaptive
from ensembles.ensemble import Ensemble


def revised(as_built: Ensemble, parameters: Sequence[float] | None) -> Ensemble:
    """The ensemble that answers, and describes its weights, by what its combiner's `refit` gave."""
    if parameters is None:
        return as_built
    assert isinstance(as_built.combiner, Adaptive)
    combiner, old = as_built.combiner.revised(np.array(parameters)), as_built.description
    learned = combiner.describe(as_built.names, None)
    members = {name: old["members"][name] | {"weight": weight} for name, weight in learned["weights"].items()}
    description = old | {"combiner": old["combiner"] | {"learned": learned}, "members": members}
    return replace(as_built, combiner=combiner, description=description)
