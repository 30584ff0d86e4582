"""Whether a scikit-learn step shows that it was fitted on rows of a narrow float."""

from typing import Any

from ensembles.members.libraries.adapter import package_of

# What scikit-learn's steps keep in the precision of the rows that they were fitted on.
_AS_FITTED = (
    "_fit_dtype",
    "_fit_X",
    "data_min_",
    "center_",
    "max_abs_",
    "components_",
    "theta_",
    "coef_",
    "lambdas_",
)


def narrow_dtype_of(step: Any) -> str | None:
    kept = map(vars(step).get, _AS_FITTED) if package_of(step) == "sklearn" else ()
    dtypes = (str(getattr(each, "dtype", each)) for each in kept)
    return next((dtype for dtype in dtypes if dtype in ("float16", "float32")), None)
