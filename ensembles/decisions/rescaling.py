"""`output` and `clip`: take a regression's blend to the target's own scale, and keep it within bounds."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ensembles.data.table import Floats
from ensembles.decisions import kernels
from ensembles.errors import BuildError
from ensembles.flaws import require
from ensembles.members.postprocess import INVERSES, TRANSFORMS, require_finite
from ensembles.stored import stored

Transform = Literal["exp", "expm1"]

_CODES = {None: kernels.IDENTITY, "exp": kernels.EXP, "expm1": kernels.EXPM1}


@stored("rescaling")
@dataclass(frozen=True)
class Rescaling:
    output: Transform | None = None
    low: float = -math.inf
    high: float = math.inf

    def apply(self, values: Floats) -> Floats:
        """`values` has a row for each row. One that overflows is refused, as a member's would be."""
        out = np.empty(values.shape)
        if not kernels.rescale(values, _CODES[self.output], self.low, self.high, out):
            require_finite(out)
        return out

    def apply_capped(self, values: Floats) -> Floats:
        """As `apply`, for numbers that are not the answer: one that overflows is the largest there is."""
        out = np.empty(values.shape)
        kernels.rescale(values, _CODES[self.output], self.low, min(self.high, kernels.LARGEST), out)
        return out

    def audit(self, width: int) -> None:
        require(
            self.low <= self.high and self.low < math.inf and self.high > -math.inf, "it clips to nothing"
        )


def on_members_scale(targets: Floats, output: Transform) -> Floats:
    """What members should predict, if `output` is to turn their blend into these targets."""
    bound = TRANSFORMS[output](-math.inf)
    if (beyond := targets <= bound).any():
        row = int(beyond.argmax())
        fix = (
            "Use `expm1` if the members predict log(1 + target)." if targets.min() == 0 else "Mend that row."
        )
        raise BuildError(
            f"`output: {output}` gives only numbers above {bound:g}, and a target in `data` is "
            f"{targets[row]:g}. {fix}",
            code="out_of_range",
        )
    transformed: Floats = INVERSES[output](targets)
    return transformed
