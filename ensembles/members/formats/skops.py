"""skops files: audited, then constructed, then bounds-checked. A file has no say in what is trusted."""

import importlib
from typing import Any

from ensembles.errors import listed
from ensembles.members.formats.bounds import check_parts
from ensembles.members.formats.pickles import as_main, other_versions
from ensembles.members.formats.saved import LIBRARIES, Saved, need, unusable
from ensembles.members.member import Loading

# Beyond skops' own list. Never a whole library: each also has functions that read, write or fetch files.
_TRUSTED = frozenset(
    (
        "builtins.object",
        "collections.OrderedDict",
        "collections.defaultdict",
        "functools.partial",
        "numpy.dtype",
        "sklearn.calibration._CalibratedClassifier",
        "sklearn.calibration._SigmoidCalibration",
        "sklearn.calibration._TemperatureScaling",
        "sklearn.compose._column_transformer._RemainderColsList",
        "sklearn.compose._column_transformer.make_column_selector",
        "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
        "sklearn.metrics._scorer._PassthroughScorer",
        "sklearn.metrics._scorer._Scorer",
        "sklearn.neighbors._ball_tree.BallTree",
        "sklearn.neighbors._kd_tree.KDTree",
        "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
        "sklearn.neural_network._stochastic_optimizers.SGDOptimizer",
        "sklearn.tree._tree.Tree",
        "sklearn.utils._bunch.Bunch",
        "sklearn.utils.validation.check_array",
        "catboost.core.CatBoostClassifier",
        "catboost.core.CatBoostRegressor",
        "lightgbm.basic.Booster",
        "lightgbm.sklearn.LGBMClassifier",
        "lightgbm.sklearn.LGBMRegressor",
        "xgboost.core.Booster",
        "xgboost.sklearn.XGBClassifier",
        "xgboost.sklearn.XGBRegressor",
        "xgboost.sklearn.XGBRFClassifier",
        "xgboost.sklearn.XGBRFRegressor",
    )
)

# Modules that hold nothing but arithmetic: scores, splitters, distances and kernels.
_TRUSTED_MODULES = frozenset(
    (
        "sklearn.feature_selection._mutual_info",
        "sklearn.feature_selection._univariate_selection",
        "sklearn.gaussian_process.kernels",
        "sklearn.metrics._classification",
        "sklearn.metrics._dist_metrics",
        "sklearn.metrics._ranking",
        "sklearn.metrics._regression",
        "sklearn.model_selection._split",
    )
)


def read(content: bytes, loading: Loading) -> Saved:
    skops = need("skops.io")
    with as_main(loading.imports), other_versions(b"") as versions:
        asked = skops.get_untrusted_types(data=content)
        if refused := [name for name in asked if name not in loading.trusted and not _known(name)]:
            raise unusable(
                f"holds types that are not trusted: {listed(refused, 50)}. "
                "If you trust their code, give each with `--trust TYPE`.",
                "untrusted_type",
            )
        for module in {name.partition(".")[0] for name in asked}.intersection(LIBRARIES):
            need(module)
        model = skops.loads(content, trusted=asked)
    check_parts(model)
    return Saved(model, next(iter(versions), None))


def _known(name: str) -> bool:
    module, _, attribute = name.rpartition(".")
    if module not in _TRUSTED_MODULES:
        return name in _TRUSTED
    found: Any = getattr(importlib.import_module(module), attribute, None)
    return getattr(found, "__module__", None) == module  # defined there, and not merely imported
