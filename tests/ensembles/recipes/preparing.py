"""The ways in which a notebook gets from its table to what the model is fed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import preprocessing as pre
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

from tests.ensembles.recipes import own_code
from tests.ensembles.recipes.tables import DATES, LABELS, NUMBERS

SCALERS = [pre.StandardScaler, pre.StandardScaler, pre.MinMaxScaler, pre.RobustScaler]


@dataclass
class Prepared:
    feed: Callable  # from raw rows to what the model is fed
    steps: list = field(default_factory=list)  # the fitted objects that `feed` uses, which are saved
    chained: bool = True  # whether `feed` is nothing but those steps in turn, so that they make a Pipeline
    keys: dict = field(default_factory=dict)  # the member keys that describe the rest of `feed`
    categories: list = field(default_factory=list)  # the columns that the model itself takes as categories
    inlet: Callable = lambda rows: rows  # from raw rows to what the first step is fed


def chain(steps, X, y, inlet=lambda rows: rows, **more):
    """Fits the steps in turn."""
    fed = inlet(X)
    for step in steps:
        fed = step.fit(fed, y).transform(fed)

    def feed(rows):
        rows = inlet(rows)
        for step in steps:
            rows = step.transform(rows)
        return rows

    return Prepared(feed, steps, inlet=inlet, **more)


def then(prepared, function):
    """The same, with a line of the notebook after it that no file records."""
    before = prepared.feed
    prepared.feed, prepared.chained = lambda rows: function(before(rows)), False
    return prepared


def is_label(name, column):
    return column.dtype.kind not in "biuf" or (name in ("account", "region") and column.max() > 9)


def own_steps(draw, X, always=False):
    """Some of the author's functions as steps. A date always needs one."""
    names = [n for n in X if n in own_code.STEPS and (n in DATES or draw.chance(0.6 if always else 0))]
    functions = [draw.note(draw.pick(own_code.STEPS[name])) for name in names]
    if functions and draw.chance(0.4):
        return [draw.note(own_code.Features)(functions)]
    return [pre.FunctionTransformer(function) for function in functions]


def numbers(draw, X, y, library):
    """Numbers alone, as a frame or an array, with or without a scaler."""
    form = draw.note(draw.pick(["frame"] * 5 + ["values"] * 3 + ["float32"]))
    inlet = {
        "frame": lambda rows: rows,
        "values": lambda rows: rows.astype(float).to_numpy(),
        "float32": lambda rows: rows.astype("float32"),
    }[form]
    steps = [SimpleImputer(strategy="median")] if library == "sklearn" and X.isna().any(axis=None) else []
    steps += [draw.pick(SCALERS)()] if draw.chance(0.5) else []
    steps += [PCA(2)] if steps and draw.chance(0.15) else []
    keys = {"columns": list(X)} if form == "values" else {}
    prepared = chain(steps, X, y, inlet, keys=keys)
    if library in ("xgboost", "lightgbm") and not steps and draw.chance(0.25):
        draw.note("csr_matrix")
        prepared.keys = {"columns": list(X)}
        return then(prepared, lambda rows: sparse.csr_matrix(pd.DataFrame(rows).astype(float).to_numpy()))
    return prepared


def column_transformer(draw, X, y, library, own=False):
    steps = own_steps(draw, X, own)
    made = chain(steps, X, y).feed(X)
    texts = [name for name in made if name == "review" and made[name].dtype.kind == "O"]
    labels = [name for name in made if name not in texts and is_label(name, made[name])]
    others = [name for name in made if name not in texts + labels]
    encoders = {
        "one-hot": partial(pre.OneHotEncoder, handle_unknown="ignore"),
        "dense one-hot": partial(pre.OneHotEncoder, handle_unknown="ignore", sparse_output=False),
        "drop first": partial(pre.OneHotEncoder, drop="first"),
        "ordinal": partial(pre.OrdinalEncoder, handle_unknown="use_encoded_value", unknown_value=-1),
    }
    encoder = encoders[draw.note(draw.pick(["one-hot", *encoders]))]()
    if draw.chance(0.3):
        encoder = make_pipeline(SimpleImputer(strategy="most_frequent"), encoder)
    scaled = make_pipeline(SimpleImputer(add_indicator=draw.chance(0.2)), draw.pick(SCALERS)())
    parts = [("cat", encoder, labels), *(("text", TfidfVectorizer(), name) for name in texts)]
    passes = library != "sklearn" and draw.chance(0.4)
    parts += [] if passes else [("num", scaled, others)]
    # Real tables have more categories than these, so the output is sparse more often than by default here.
    threshold = draw.pick([0.3, 0.3, 1.0, 0.0])
    both = ColumnTransformer(parts, remainder="passthrough" if passes else "drop", sparse_threshold=threshold)
    prepared = chain([*steps, both], X, y)
    if not both.sparse_output_:
        if library == "xgboost" and draw.chance(0.15):
            draw.note("csr_matrix")
            return then(prepared, lambda rows: sparse.csr_matrix(rows.astype(float)))
        return prepared
    draw.note("sparse")
    if draw.chance(0.15):
        return chain([*prepared.steps, pre.FunctionTransformer(draw.note(own_code.dense))], X, y)
    return then(prepared, draw.note(own_code.dense)) if draw.chance(0.3) else prepared


def by_hand(draw, X, prepared):
    """What follows the encoding of a frame by hand: perhaps a scaler, and perhaps `.values`."""
    prepared.chained, made = False, prepared.feed(X)
    how = draw.note(draw.pick(["frame", "frame", "values", "scale some", "scale all"]))
    if how == "values":
        prepared.keys["columns"] = list(made)
        then(prepared, lambda rows: rows.astype(float).to_numpy())
    elif how != "frame":
        some = [name for name in made if how == "scale all" or name in NUMBERS]
        prepared.steps.append(scaler := draw.pick(SCALERS)().fit(made[some]))

        def scale_some(rows):
            return rows.assign(**dict(zip(some, scaler.transform(rows[some]).T, strict=True)))

        then(prepared, scaler.transform if how == "scale all" else scale_some)
    return prepared


def dummies(draw, X, y, library):
    labels = [name for name in X if name in LABELS]
    options = {"columns": labels, "dummy_na": draw.chance(0.15), "dtype": draw.pick([bool, int])}
    names = pd.get_dummies(X, drop_first=draw.chance(0.3), **options).columns

    def feed(rows):
        return pd.get_dummies(rows, **options).reindex(columns=names, fill_value=options["dtype"](0))

    return by_hand(draw, X, Prepared(feed, keys={"dummies": labels}))


def label_encoders(draw, X, y, library):
    encoders = {name: pre.LabelEncoder().fit(X[name]) for name in X if name in LABELS}

    def feed(rows):
        return rows.assign(**{name: encoder.transform(rows[name]) for name, encoder in encoders.items()})

    return by_hand(draw, X, Prepared(feed, [encoders]))


def categories(draw, X, y, library):
    """The model takes the categories itself."""
    steps = own_steps(draw, X, draw.chance(0.2))
    made = chain(steps, X, y).feed(X)
    labels = [name for name in made if is_label(name, made[name])]
    if library == "catboost":
        return chain(steps, X, y, categories=labels)
    if steps or draw.chance(0.2):
        cast = pre.FunctionTransformer(draw.note(own_code.as_categories), kw_args={"columns": labels})
        return chain([*steps, cast], X, y, categories=labels)
    dtypes = made[labels].astype("category").dtypes.to_dict()

    def as_trained(rows):
        known = {name: rows[name].where(rows[name].isin(dtypes[name].categories)) for name in labels}
        return rows.assign(**known).astype(dtypes)

    return chain([], X, y, as_trained, categories=labels)


def text(draw, X, y, library):
    vectoriser = draw.pick([TfidfVectorizer, CountVectorizer])(ngram_range=(1, draw.pick([1, 2])))
    if library == "lightgbm":
        vectoriser.set_params(dtype=np.float64)
    prepared = chain([vectoriser], X, y, lambda rows: rows["review"], keys={"columns": ["review"]})
    return then(prepared, draw.note(own_code.dense)) if draw.chance(0.25) else prepared


def own_pipeline(draw, X, y, library):
    return column_transformer(draw, X, y, library, own=True)


# For each way: how often it is drawn, and the most columns of labels, dates and free text that it takes.
WAYS = {
    numbers: (4, 0, 0, 0),
    column_transformer: (4, 3, 0, 1),
    own_pipeline: (4, 2, 1, 1),
    dummies: (2, 2, 0, 0),
    label_encoders: (1, 2, 0, 0),
    categories: (5, 3, 0, 0),
    text: (1, 0, 0, 1),
}
