"""Whether a scikit-learn step shows that it was fitted on float32 rows."""

from typing import Any

import numpy as np

from ensembles.members.libraries.adapter import package_of

# What scikit-learn's steps keep in the precision of the rows that they were fitted on.
_AS_FITTED = ("_fit_dtype", "_fit_X", "data_min_", "center_", "max_abs_", "components_", "theta_", "coef_")
SHORT_SUM_BITS = 42  # of a float64's 53. About one sum of float64 values in 300 is as short by chance.


def was_fitted_on_float32(step: Any) -> bool:
    if package_of(step) != "sklearn":
        return False
    kept = vars(step)
    if type(step).__name__ == "StandardScaler" and kept.get("mean_") is not None:
        return _are_sums_of_float32(kept["mean_"] * kept["n_samples_seen_"])
    return any(str(getattr(each, "dtype", each)) == "float32" for each in map(kept.get, _AS_FITTED))


def _are_sums_of_float32(sums: Any) -> bool:
    """StandardScaler adds in float64, where a sum of some thousand float32 values leaves the last bits zero.

    So does a sum of integers or of halves, which therefore shows nothing. One column could be chance.
    """

    def are_whole(values: Any) -> Any:
        return np.abs(values - np.round(values)) <= 2 * np.spacing(np.abs(values))  # The mean was rounded.

    are_short = are_whole(np.frexp(sums)[0] * 2.0**SHORT_SUM_BITS)
    return len(sums) > 1 and bool((are_short & ~are_whole(sums * 256)).all())
