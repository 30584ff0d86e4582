"""The three ways in which the inputs are turned into numbers, each for one family of models."""

from typing import Any, Literal

from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, QuantileTransformer, StandardScaler, TargetEncoder

from ensembles.combiners.fit_data import SEED
from ensembles.train.columns import TrainingTable

# `trees` keeps numbers and their gaps as they are, `scaled` is dense, and `wide` may be sparse.
Encoding = Literal["trees", "scaled", "wide"]

MAX_CATEGORIES = {"trees": 24, "scaled": 50, "wide": 500}
MAX_TERMS = {"trees": 300, "scaled": 300, "wide": 30_000}
MAX_TARGET_ENCODED_CLASSES = 10  # Target encoding makes a column for each class.
SHORT_TEXT = 200  # characters; longer texts have enough words, and too many character n-grams
SKEWED = 1.0
QUANTILES = 100


def encoder(table: TrainingTable, encoding: Encoding) -> Any:
    columns, most = table.columns, MAX_CATEGORIES[encoding]
    one_hot = OneHotEncoder(
        handle_unknown="infrequent_if_exist", max_categories=most, sparse_output=encoding == "wide"
    )
    parts = [*_numbers(table, encoding), ("categories", one_hot, columns.categories)]
    if encoding == "trees" and table.width <= MAX_TARGET_ENCODED_CLASSES:
        by_target = TargetEncoder(target_type="auto" if table.classified else "continuous", random_state=SEED)
        parts.append(("by_target", by_target, [n for n in columns.categories if table.rows[n].nunique() > 8]))
    for j, name in enumerate(columns.texts):
        terms = {"max_features": MAX_TERMS[encoding], "sublinear_tf": True}
        parts.append((f"words{j}", TfidfVectorizer(**terms), name))
        if encoding == "wide" and table.rows[name].str.len().mean() <= SHORT_TEXT:
            letters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4), **terms)
            parts.append((f"letters{j}", letters, name))
    sparse_below = 0.2 if encoding == "wide" else 0
    return ColumnTransformer([part for part in parts if part[2]], sparse_threshold=sparse_below)


def dense_columns(table: TrainingTable) -> int:
    """About how many columns the wider of the dense encodings makes."""
    columns = table.columns
    one_hot = sum(min(table.rows[name].nunique(), MAX_CATEGORIES["scaled"]) for name in columns.categories)
    return int(len(columns.numbers) + one_hot + len(columns.texts) * MAX_TERMS["scaled"])


def _numbers(table: TrainingTable, encoding: Encoding) -> list[tuple[str, Any, Any]]:
    numbers = table.rows[table.columns.numbers]
    if encoding == "trees":
        return [("numbers", "passthrough", list(numbers))]

    def scaled(*steps: Any, gaps: bool = True) -> Any:
        filled = SimpleImputer(strategy="median", add_indicator=gaps, keep_empty_features=True)
        return make_pipeline(filled, *steps, StandardScaler())

    # A long tail would crowd most of a column's rows together, so such a column's ranks are added.
    skewed = numbers.columns[(numbers.skew().abs() > SKEWED) & (numbers.nunique() > 2)]
    ranks = QuantileTransformer(n_quantiles=QUANTILES, random_state=SEED)
    return [("numbers", scaled(), list(numbers)), ("ranks", scaled(ranks, gaps=False), list(skewed))]
