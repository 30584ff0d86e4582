"""The members to train. They differ by algorithm, by hyperparameters, by columns and by rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import ensemble, feature_selection, linear_model, neighbors, neural_network, tree
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from ensembles.combiners.fit_data import SEED
from ensembles.train.columns import TrainingTable

MAX_CATEGORIES = 50
MAX_WORDS = 5000
TOPICS = 64


@dataclass(frozen=True)
class Recipe:
    about: str
    model: Any
    max_rows: int  # With more rows than this, it is trained on a sample.


def recipes(table: TrainingTable) -> dict[str, Recipe]:
    rows, classified = len(table.rows), table.classified
    # Early stopping holds out a stratified sample, so it needs enough rows of every class.
    stops_early = rows >= 2000 and not (classified and table.labels.value_counts().min() < 10)

    def either(module: Any, stem: str, *given: Any, **options: Any) -> Any:
        model = getattr(module, stem + ("Classifier" if classified else "Regressor"))(*given, **options)
        return model.set_params(random_state=SEED) if "random_state" in model.get_params() else model

    def after(*steps: Any, sparse: bool = False) -> Any:
        return make_pipeline(_encoder(table, sparse), *steps)

    def boost(**options: Any) -> Any:
        leaf = int(np.clip(rows // 20, 2, 20))
        options |= {"min_samples_leaf": leaf, "l2_regularization": 1.0, "early_stopping": stops_early}
        return after(either(ensemble, "HistGradientBoosting", **options))

    strength = 10.0 if table.columns.texts else 1.0
    linear = (
        linear_model.LogisticRegression(C=strength, max_iter=1000) if classified else linear_model.Ridge()
    )
    network = either(neural_network, "MLP", early_stopping=stops_early, max_iter=100 if stops_early else 300)
    network.set_params(hidden_layer_sizes=(96, 48), alpha=1e-3 if stops_early else 0.3)
    if not classified:
        network = TransformedTargetRegressor(network, transformer=StandardScaler())
    telling = feature_selection.f_classif if classified else feature_selection.f_regression
    nearest = either(neighbors, "KNeighbors", n_neighbors=int(np.clip(rows**0.5 / 8, 3, 15)))
    small = {"min_samples_leaf": 2, "max_leaf_nodes": 4096}
    bag = either(
        ensemble, "Bagging", either(tree, "DecisionTree", **small), 30, max_samples=0.5, max_features=0.7
    )
    forest = either(ensemble, "RandomForest", 100, max_features="sqrt" if classified else 0.5, **small)
    stumps = either(ensemble, "AdaBoost", either(tree, "DecisionTree", max_depth=1), n_estimators=60)
    return {
        "linear": Recipe("a linear model", after(linear, sparse=True), 200_000),
        "neighbours": Recipe(
            "k-NN on the 24 most telling columns",
            after(feature_selection.SelectKBest(telling, k=24), nearest),
            12_000,
        ),
        "network": Recipe("an MLP", after(network), 50_000),
        "bagging": Recipe(
            "trees, each on half the rows and 70% of the columns", after(bag, sparse=True), 100_000
        ),
        "forest": Recipe("a random forest", after(forest, sparse=True), 100_000),
        "adaboost": Recipe("AdaBoost on stumps", after(stumps, sparse=True), 20_000),
        "boost": Recipe("gradient boosting", boost(max_iter=150), 500_000),
        "shallow": Recipe(
            "gradient boosting of depth 3", boost(max_iter=150, max_depth=3, learning_rate=0.2), 500_000
        ),
    }


def meta_learner(classified: bool) -> Any:
    if classified:
        return linear_model.LogisticRegression(max_iter=1000)
    return make_pipeline(StandardScaler(), linear_model.RidgeCV(np.logspace(-3, 3, 13)))


def _encoder(table: TrainingTable, sparse: bool) -> Any:
    """Free text stays a sparse bag of words for models that can take one, and becomes topics for others."""
    columns = table.columns
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    categories = OneHotEncoder(
        handle_unknown="infrequent_if_exist", max_categories=MAX_CATEGORIES, sparse_output=False
    )
    parts: list[tuple[str, Any, Any]] = [
        ("numbers", numbers, columns.numbers),
        ("categories", categories, columns.categories),
    ]
    for j, name in enumerate(columns.texts):
        words = TfidfVectorizer(max_features=MAX_WORDS)
        # There are at most half as many topics as words, since a fold of the rows has fewer words.
        topics = max(1, min(TOPICS, len(TfidfVectorizer().fit(table.rows[name][:2000]).vocabulary_) // 2))
        parts.append(
            (
                f"text{j}",
                words if sparse else make_pipeline(words, TruncatedSVD(topics, random_state=SEED)),
                name,
            )
        )
    return ColumnTransformer([part for part in parts if part[2]])
