"""Which function imports which class.

A key is `module:function` within this package. Its classes are written as top-level package and class name,
and match by exact type, since a subclass may predict differently. No module is imported until it is needed.
"""

TRANSFORMERS: dict[str, tuple[str, ...]] = {
    # Composition
    "pipelines:transformer": ("sklearn.Pipeline",),
    "unions:by_column": ("sklearn.ColumnTransformer",),
    "unions:union": ("sklearn.FeatureUnion",),
    # Columns
    "imputers:simple": ("sklearn.SimpleImputer",),
    "imputers:indicator": ("sklearn.MissingIndicator",),
    "scalers:standard": ("sklearn.StandardScaler",),
    "scalers:robust": ("sklearn.RobustScaler",),
    "scalers:max_abs": ("sklearn.MaxAbsScaler",),
    "scalers:min_max": ("sklearn.MinMaxScaler",),
    "scalers:normalizer": ("sklearn.Normalizer",),
    "scalers:binarizer": ("sklearn.Binarizer",),
    "scalers:power": ("sklearn.PowerTransformer",),
    "scalers:quantile": ("sklearn.QuantileTransformer",),
    "encoders:one_hot": ("sklearn.OneHotEncoder",),
    "encoders:ordinal": ("sklearn.OrdinalEncoder",),
    "encoders:target": ("sklearn.TargetEncoder",),
    "encoders:bins": ("sklearn.KBinsDiscretizer",),
    "features:selector": (
        "sklearn.SelectKBest",
        "sklearn.SelectPercentile",
        "sklearn.SelectFpr",
        "sklearn.SelectFdr",
        "sklearn.SelectFwe",
        "sklearn.GenericUnivariateSelect",
        "sklearn.VarianceThreshold",
        "sklearn.SelectFromModel",
        "sklearn.RFE",
        "sklearn.RFECV",
        "sklearn.SequentialFeatureSelector",
    ),
    "features:principal": ("sklearn.PCA", "sklearn.IncrementalPCA"),
    "features:projection": ("sklearn.TruncatedSVD", "sklearn.GaussianRandomProjection"),
    "features:independent": ("sklearn.FastICA",),
    "features:discriminant": ("sklearn.LinearDiscriminantAnalysis",),
    "features:polynomial": ("sklearn.PolynomialFeatures",),
    "features:function": ("sklearn.FunctionTransformer",),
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
    "linear:classifier": (
        "sklearn.LogisticRegression",
        "sklearn.LogisticRegressionCV",
        "sklearn.RidgeClassifier",
        "sklearn.RidgeClassifierCV",
        "sklearn.SGDClassifier",
        "sklearn.Perceptron",
        "sklearn.PassiveAggressiveClassifier",
        "sklearn.LinearSVC",
        "sklearn.LinearDiscriminantAnalysis",
    ),
    "linear:regressor": (
        "sklearn.LinearRegression",
        "sklearn.Ridge",
        "sklearn.RidgeCV",
        "sklearn.Lasso",
        "sklearn.LassoCV",
        "sklearn.ElasticNet",
        "sklearn.ElasticNetCV",
        "sklearn.Lars",
        "sklearn.LarsCV",
        "sklearn.LassoLars",
        "sklearn.LassoLarsCV",
        "sklearn.LassoLarsIC",
        "sklearn.OrthogonalMatchingPursuit",
        "sklearn.OrthogonalMatchingPursuitCV",
        "sklearn.BayesianRidge",
        "sklearn.ARDRegression",
        "sklearn.HuberRegressor",
        "sklearn.QuantileRegressor",
        "sklearn.TheilSenRegressor",
        "sklearn.SGDRegressor",
        "sklearn.PassiveAggressiveRegressor",
        "sklearn.LinearSVR",
        "sklearn.PoissonRegressor",
        "sklearn.GammaRegressor",
        "sklearn.TweedieRegressor",
        "sklearn.PLSRegression",
    ),
    "linear:perceptron": ("sklearn.MLPClassifier", "sklearn.MLPRegressor"),
    "bayes:gaussian": ("sklearn.GaussianNB",),
    "bayes:counts": ("sklearn.MultinomialNB", "sklearn.ComplementNB"),
    "bayes:quadratic": ("sklearn.QuadraticDiscriminantAnalysis",),
    # ---
    # Wrappers
    # ---
    # Pipelines
    "pipelines:model": ("sklearn.Pipeline",),
}
