"""A decision by costs: the answer is the class whose expected cost is least."""

from dataclasses import dataclass

import numpy as np

from ensembles.data.table import Floats, Indices
from ensembles.decisions import kernels
from ensembles.flaws import require, require_shape, require_within
from ensembles.stored import stored


@stored("costs")
@dataclass(frozen=True, eq=False)
class Costs:
    of_missing: Floats  # by class

    def apply(self, probabilities: Floats) -> Indices:
        answers = np.empty(len(probabilities), np.intp)
        kernels.cheapest(probabilities, self.of_missing, answers)
        return answers

    def audit(self, width: int) -> None:
        require_shape(self.of_missing, (width,), "its costs")
        require_within(self.of_missing, 0, np.inf, "its costs")
        require(self.of_missing.any(), "its costs are all 0")
