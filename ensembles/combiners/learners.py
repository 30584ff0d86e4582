"""What stacks and gates share: scikit-learn fits their models, and the engine compiles them like members."""

from typing import Any

import numpy as np

from ensembles.combiners.fit_data import SEED
from ensembles.data.schema import Input, Schema
from ensembles.data.table import Table
from ensembles.errors import BuildError
from ensembles.members.member import Member

MAX_CATEGORIES = 32
MAX_WORDS = 2000
TOPICS = 32
CHECKED_ROWS = 200


def as_codes(schema: Schema) -> tuple[Input, ...]:
    """These inputs as a learned model sees them: a category is its code, so its type does not matter."""
    return tuple(
        Input(f"input {j}", "text" if column.kind == "text" else "number")
        for j, column in enumerate(schema.inputs)
    )


def input_encoders(table: Table) -> list[tuple[str, Any, Any]]:
    """The parts of a ColumnTransformer that turn `as_codes` columns into dense features of similar scale."""
    from sklearn.decomposition import TruncatedSVD
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    numbers: list[str] = []
    common: dict[str, Any] = {}
    parts: list[tuple[str, Any, Any]] = []
    for j, (column, coded) in enumerate(zip(table.schema.inputs, as_codes(table.schema), strict=True)):
        values = table.values[:, j]
        if column.kind == "number" and not np.isnan(values).all():
            numbers.append(coded.name)
        elif column.kind == "category" and (values >= 0).any():
            codes, counts = np.unique(values[values >= 0], return_counts=True)
            common[coded.name] = np.sort(codes[np.argsort(-counts, kind="stable")[:MAX_CATEGORIES]])
        elif column.kind == "text":
            words = TfidfVectorizer(max_features=MAX_WORDS)
            known = {word for text in table.column(j)[:500] for word in words.build_analyzer()(text)}
            if len(known) > TOPICS:
                parts.append(
                    (coded.name, make_pipeline(words, TruncatedSVD(TOPICS, random_state=SEED)), coded.name)
                )
    if numbers:
        parts.append(("numbers", make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), numbers))
    if common:
        encoder = OneHotEncoder(
            categories=list(common.values()), handle_unknown="ignore", sparse_output=False
        )
        parts.append(("categories", encoder, list(common)))
    if not parts:
        raise BuildError(
            "This combiner learns from the inputs, and `data` has no number, category or text in them. "
            "Use a vote, or a stack without `passthrough`.",
            code="needs_data",
        )
    return parts


def compiled(name: str, model: Any, table: Table) -> Member:
    """Compile a model that was fitted on this table's frame, so that it runs like a member."""
    import joblib

    from ensembles.members import member_of

    return member_of(name, model, rows=table[:CHECKED_ROWS].to_frame(), key=joblib.hash(model))
