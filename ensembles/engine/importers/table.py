"""Which function imports which class.

A key is `module:function` within this package. Its classes are written as top-level package and class name,
and match by exact type, since a subclass may predict differently. No module is imported until it is needed.
"""

TRANSFORMERS: dict[str, tuple[str, ...]] = {
    # Composition
    "pipelines:transformer": ("sklearn.Pipeline",),
    # Columns
    # Text
}

MODELS: dict[str, tuple[str, ...]] = {
    # Trees
    "forests:forest": (
        "sklearn.DecisionTreeClassifier",
        "sklearn.DecisionTreeRegressor",
        "sklearn.ExtraTreeClassifier",
        "sklearn.ExtraTreeRegressor",
        "sklearn.RandomForestClassifier",
        "sklearn.RandomForestRegressor",
        "sklearn.ExtraTreesClassifier",
        "sklearn.ExtraTreesRegressor",
    ),
    "forests:boosting": ("sklearn.GradientBoostingClassifier", "sklearn.GradientBoostingRegressor"),
    "forests:histogram": ("sklearn.HistGradientBoostingClassifier", "sklearn.HistGradientBoostingRegressor"),
    "lightgbm:model": ("lightgbm.LGBMClassifier", "lightgbm.LGBMRegressor", "lightgbm.LGBMRanker"),
    "xgboost:model": (
        "xgboost.XGBClassifier",
        "xgboost.XGBRegressor",
        "xgboost.XGBRFClassifier",
        "xgboost.XGBRFRegressor",
        "xgboost.XGBRanker",
    ),
    # ---
    # Linear models, networks, kernels and neighbours
    # ---
    # Wrappers
    # ---
    # Pipelines
    "pipelines:model": ("sklearn.Pipeline",),
}
