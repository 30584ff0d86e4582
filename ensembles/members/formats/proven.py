"""The kinds of model that give the same answers under another minor version of their library.

CI proves each row with the real versions (tests/ensembles/members/test_proven.py). For every kind and pair of
versions, some sample answers the same, and every other sample either does so too or fails outright, which a
build notices. It proves likewise that a patch release changes nothing. A new version starts out unproven.
"""

from typing import NamedTuple

from ensembles.members.formats.origins import (
    FLOAT32_SCALER,
    LIGHTGBM,
    SCIKIT_LEARN,
    VECTOR_LEAVES,
    XGBOOST,
    Origin,
    release,
)


class Proof(NamedTuple):
    """Both ranges include their ends."""

    library: str
    saved: tuple[str, str]
    installed: tuple[str, str]
    kinds: tuple[str, ...]

    def covers(self, origin: Origin, installed: str) -> bool:
        ranges = (self.saved, origin.version), (self.installed, installed)
        return origin.library == self.library and all(
            release(oldest) <= release(version) <= release(newest) for (oldest, newest), version in ranges
        )


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


_STABLE = _words("""
    ARDRegression BayesianRidge ElasticNet ElasticNetCV HuberRegressor Lars Lasso LassoCV LassoLars
    LinearRegression Perceptron QuantileRegressor RANSACRegressor Ridge RidgeCV SGDClassifier SGDRegressor
    BernoulliNB CategoricalNB ComplementNB GaussianNB MultinomialNB
    LinearDiscriminantAnalysis QuadraticDiscriminantAnalysis
    LinearSVC LinearSVR NuSVC NuSVR SVC SVR KernelRidge GaussianProcessRegressor
    KNeighborsClassifier KNeighborsRegressor MLPClassifier MLPRegressor
    DummyClassifier DummyRegressor IsotonicRegression
    BaggingClassifier BaggingRegressor OneVsOneClassifier OneVsRestClassifier TransformedTargetRegressor
    StackingClassifier StackingRegressor VotingClassifier VotingRegressor
    FeatureUnion FunctionTransformer Pipeline
    Binarizer KBinsDiscretizer MinMaxScaler Normalizer PolynomialFeatures PowerTransformer
    QuantileTransformer RobustScaler StandardScaler KNNImputer MissingIndicator
    LabelBinarizer LabelEncoder OneHotEncoder CountVectorizer DictVectorizer HashingVectorizer
    FastICA KMeans Nystroem PCA RBFSampler TruncatedSVD
    RFE RFECV SelectFromModel SelectKBest SelectPercentile VarianceThreshold
""")
_SINCE_1_3 = _words("GridSearchCV RandomizedSearchCV KernelCenterer KernelPCA OrdinalEncoder TargetEncoder")
_SINCE_1_5 = _words("""
    TfidfTransformer TfidfVectorizer PLSRegression FixedThresholdClassifier TunedThresholdClassifierCV
""")
_TREES = _words("""
    DecisionTreeClassifier DecisionTreeRegressor ExtraTreeClassifier ExtraTreeRegressor AdaBoostRegressor
    RandomForestClassifier RandomForestRegressor ExtraTreesClassifier ExtraTreesRegressor
""")
# These hold a compiled loss function, which 1.9 pickles under another name.
_BOOSTING = _words("GradientBoostingClassifier GradientBoostingRegressor")
_WITH_LOSS = _words("""
    HistGradientBoostingClassifier HistGradientBoostingRegressor
    GammaRegressor PoissonRegressor TweedieRegressor
""")
_CHANGED_IN_1_8 = (
    *_words("GaussianProcessClassifier MaxAbsScaler RidgeClassifier RidgeClassifierCV SimpleImputer"),
    FLOAT32_SCALER,
)
_OBJECTIVES = _words("""
    reg:squarederror reg:absoluteerror reg:pseudohubererror reg:logistic reg:tweedie survival:cox
    binary:logistic binary:hinge multi:softprob multi:softmax
""")
_OBJECTIVES_SINCE_2_1 = _words("reg:gamma reg:quantileerror reg:squaredlogerror gblinear")
_CHANGED_IN_3_5 = ("binary:logitraw", "count:poisson", "categorical splits")

PROOFS = (
    Proof(SCIKIT_LEARN, ("1.2", "1.10"), ("1.6", "1.10"), _STABLE),
    Proof(SCIKIT_LEARN, ("1.3", "1.10"), ("1.6", "1.10"), _SINCE_1_3),
    Proof(SCIKIT_LEARN, ("1.5", "1.10"), ("1.6", "1.10"), _SINCE_1_5),
    Proof(SCIKIT_LEARN, ("1.6", "1.10"), ("1.6", "1.10"), ("FrozenEstimator", "NearestCentroid")),
    # 1.5 and 1.6 pickle a helper class of ColumnTransformer that later versions lack.
    Proof(SCIKIT_LEARN, ("1.2", "1.4"), ("1.6", "1.10"), ("ColumnTransformer",)),
    Proof(SCIKIT_LEARN, ("1.5", "1.5"), ("1.6", "1.6"), ("ColumnTransformer",)),
    Proof(SCIKIT_LEARN, ("1.7", "1.10"), ("1.6", "1.10"), ("ColumnTransformer",)),
    Proof(SCIKIT_LEARN, ("1.4", "1.9"), ("1.6", "1.9"), _TREES),
    Proof(SCIKIT_LEARN, ("1.6", "1.9"), ("1.6", "1.9"), ("AdaBoostClassifier",)),
    Proof(SCIKIT_LEARN, ("1.2", "1.9"), ("1.6", "1.9"), ("CalibratedClassifierCV",)),
    Proof(SCIKIT_LEARN, ("1.6", "1.9"), ("1.6", "1.8"), _BOOSTING),
    Proof(SCIKIT_LEARN, ("1.6", "1.10"), ("1.6", "1.8"), _WITH_LOSS),
    Proof(SCIKIT_LEARN, ("1.9", "1.10"), ("1.9", "1.10"), _WITH_LOSS),
    Proof(SCIKIT_LEARN, ("1.2", "1.7"), ("1.6", "1.7"), (*_CHANGED_IN_1_8, "one-vs-rest LogisticRegression")),
    Proof(SCIKIT_LEARN, ("1.8", "1.10"), ("1.8", "1.10"), (*_CHANGED_IN_1_8, "IterativeImputer")),
    Proof(SCIKIT_LEARN, ("1.2", "1.7"), ("1.6", "1.10"), ("LogisticRegression",)),
    Proof(SCIKIT_LEARN, ("1.2", "1.7"), ("1.6", "1.9"), ("LogisticRegressionCV",)),
    Proof(SCIKIT_LEARN, ("1.8", "1.10"), ("1.8", "1.10"), ("LogisticRegression", "LogisticRegressionCV")),
    # Before 3.1, XGBoost misreads the intercept in a later version's file, and says nothing.
    Proof(XGBOOST, ("1.7", "3.0"), ("2.1", "3.0"), (*_OBJECTIVES, *_CHANGED_IN_3_5, "dart")),
    Proof(XGBOOST, ("2.1", "3.0"), ("3.0", "3.0"), _OBJECTIVES_SINCE_2_1),
    Proof(XGBOOST, ("1.7", "3.5"), ("3.1", "3.5"), _OBJECTIVES),
    Proof(XGBOOST, ("2.0", "3.5"), ("3.1", "3.5"), _OBJECTIVES_SINCE_2_1),
    Proof(XGBOOST, ("1.7", "3.4"), ("3.1", "3.4"), _CHANGED_IN_3_5),
    Proof(XGBOOST, ("1.7", "3.4"), ("3.5", "3.5"), ("count:poisson", "categorical splits")),
    # From 3.3 on, dart's weights are saved where earlier versions do not look for them.
    Proof(XGBOOST, ("1.7", "3.2"), ("3.1", "3.5"), ("dart",)),
    Proof(XGBOOST, ("3.3", "3.4"), ("3.4", "3.5"), ("dart",)),
    Proof(XGBOOST, ("3.2", "3.5"), ("3.2", "3.5"), (VECTOR_LEAVES,)),
    Proof(LIGHTGBM, ("3", "3"), ("4.6", "4.7"), ("models",)),
)

# Loading one of these crashes the process, so not even `expect` may be tried.
CRASHES = (Proof(XGBOOST, ("2.0", "3.1"), ("3.2", "3.99"), (VECTOR_LEAVES,)),)


def unproven(origin: Origin, installed: str) -> list[str]:
    """The kinds in a file that may answer differently under that version."""
    if origin.is_release_of(installed):
        return []
    return sorted(origin.kinds.difference(*(each.kinds for each in PROOFS if each.covers(origin, installed))))


def crashing(origin: Origin, installed: str) -> list[str]:
    """The kinds in a file that are known to crash that version."""
    known = (kind for each in CRASHES if each.covers(origin, installed) for kind in each.kinds)
    return sorted(origin.kinds.intersection(known))
