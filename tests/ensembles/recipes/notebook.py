"""Runs seeded, notebook-like recipes, and saves what each leaves behind, with its own answers for fresh rows.

    python -m tests.ensembles.recipes.notebook FOLDER SEED...

Nothing here imports Votary, so it also runs under other versions of the training libraries.
"""

import importlib.util
import json
import random
import shutil
import sys
import warnings
from contextlib import suppress
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import LabelEncoder

from tests.ensembles.recipes import exporting, preparing, saving, tables, training

TRAIN, DATA, FRESH = 160, 100, 40  # rows
ATTEMPTS = 30
CLASSES = {
    "binary": [[0, 1], [0, 1], ["no", "yes"], [False, True], [-1, 1]],
    "multiclass": [[0, 1, 2], [1, 2, 3], ["bronze", "gold", "silver"]],
}


class Draw:
    """A recipe's random choices, and the words that describe them."""

    def __init__(self, seed):
        self._random, self.about = random.Random(seed), []
        self.rng = np.random.default_rng(self._random.getrandbits(32))
        self.pick, self.sample = self._random.choice, self._random.sample
        # The environments with other versions have neither ONNX nor MLflow.
        self.elsewhere = importlib.util.find_spec("skl2onnx") is None

    def chance(self, share, note=None):
        if (happens := self._random.random() < share) and note:
            self.note(note)
        return happens

    def note(self, choice):
        self.about.append(getattr(choice, "__name__", choice))
        return choice


def columns_for(draw, way):
    if way is preparing.text:
        return ["review"]
    _, labels, dates, texts = preparing.WAYS[way]
    # "fee" hardly ever repeats, which keeps nearest neighbours from being tied.
    names = ["fee", *draw.sample(list(tables.NUMBERS)[1:], draw.pick([1, 2, 3]))]
    names += draw.sample(list(tables.LABELS), draw.pick(range(1, labels + 1))) if labels else []
    names += [draw.pick(list(tables.DATES))] if dates and draw.chance(0.4) else []
    names += ["review"] if texts and draw.chance(0.12) else []
    return draw.sample(names, len(names))


def target_for(draw, task, signal):
    if task == "regression":
        return np.exp(1 + 2 * signal).round(3), None
    classes = draw.pick(CLASSES[task])
    edges = np.quantile(signal, np.linspace(0, 1, len(classes) + 1)[1:-1])
    return np.array(classes)[np.digitize(signal, edges)], classes


def roughened(draw, rows, answers):
    """The rows with zeros, missing values and new categories, wherever the notebook's call takes them.

    An edit must leave the other rows' answers alone. A new category shifts the codes of `astype("category")`,
    and a gap makes pandas spell the interval (0, 5] as (0.0, 5.0], and then there is no one right answer. Nor
    is there one where pandas casts a gap to an integer, since that integer depends on the processor.
    """
    before = answers(rows)
    for name in rows:
        values = [None] if tables.can_be_missing(rows[name]) else []
        values += [0] if rows[name].dtype.kind == "f" else ["other"] * (name in ("plan", "city", "channel"))
        for value in values:
            rare = draw.rng.random(len(rows)) < 0.12
            cells = rows[name].mask(rare) if value is None else rows[name].mask(rare, value)
            edited = rows.assign(**{name: cells})
            with suppress(Exception), warnings.catch_warnings():
                warnings.filterwarnings("error", "invalid value encountered in cast")
                pd.testing.assert_frame_equal((after := answers(edited))[~rare], before[~rare])
                if value == "other":  # XGBoost takes a new category only in a batch that garbles its name.
                    pd.testing.assert_frame_equal(answers(edited[rare]), after[rare])
                rows, before = edited, after
    return rows


def run(draw, folder):
    way = draw.note(draw.pick([way for way, (often, *_) in preparing.WAYS.items() for _ in range(often)]))
    task = draw.note(draw.pick(["binary", "binary", "multiclass", "regression", "regression"]))
    to_onnx = way is not preparing.categories and draw.chance(0.12) and not draw.elsewhere
    train = draw.pick([training.sklearn, exporting.network] if to_onnx else training.LIBRARIES)
    library = "sklearn" if to_onnx else train.__name__
    draw.note(train)
    X, signal = tables.table(columns_for(draw, way), TRAIN + DATA + FRESH, draw.rng)
    for name in X:
        if name not in ("review", "band") and tables.can_be_missing(X[name]) and draw.chance(0.2):
            X = tables.with_gaps(X, name, draw.rng)
    y, classes = target_for(draw, task, signal)
    logged = task == "regression" and draw.chance(0.15, "log1p")
    # XGBoost, LightGBM's own files and networks know only classes that are numbered from 0.
    numbered = y.dtype.kind == "i" and y.min() == 0
    needs_codes = train in (training.xgboost, training.lightgbm, exporting.network)
    encoder = (
        LabelEncoder().fit(y) if classes and not numbered and (needs_codes or draw.chance(0.2)) else None
    )
    learned = (encoder.transform(y) if encoder else np.log1p(y) if logged else y)[:TRAIN]

    prepared = way(draw, X[:TRAIN], learned, library)
    fed = prepared.feed(X[:TRAIN])
    trained = train(draw, fed, learned, task, prepared.categories)
    if way is preparing.text and "KNeighbors" in type(trained.model).__name__:
        raise ValueError(
            "These texts repeat, and scikit-learn does not say which of equal neighbours it takes."
        )
    if to_onnx and train is training.sklearn:
        whole = way is preparing.column_transformer and prepared.chained and draw.chance(0.7, "by column")
        model = make_pipeline(*prepared.steps, trained.model) if whole else trained.model
        prepared = preparing.Prepared(lambda rows: rows) if whole else prepared
        trained = exporting.converted(draw, model, X[:TRAIN] if whole else fed, whole)

    def answers(rows):
        predictions, probabilities = trained.answer(prepared.feed(rows))
        if encoder:
            predictions = encoder.inverse_transform(predictions.astype(int))
        elif classes:  # CatBoost and ONNX may give a label in another type, such as "True" or 1 for True.
            spellings = {str(c): c for c in classes} | {c: c for c in classes}
            predictions = [spellings[label] for label in predictions.tolist()]
        found = pd.DataFrame({"prediction": np.expm1(predictions) if logged else predictions}, rows.index)
        if probabilities is not None:
            found[[f"probability_{label}" for label in classes]] = probabilities
        if not np.isfinite(found.select_dtypes("number")).all(axis=None):
            raise ValueError("The model gives no answer for some of these rows.")
        return found

    held = X[TRAIN : TRAIN + DATA]
    expected, fresh = answers(held), roughened(draw, X[-FRESH:], answers)
    if expected["prediction"].nunique() < 2:
        raise ValueError("The model has learned nothing.")
    keys, key, trusted = saving.save(draw, folder, trained, prepared, X[:TRAIN], library)
    keys |= prepared.keys | ({"output": "expm1"} if logged else {})
    if to_onnx and "by column" not in draw.about and hasattr(fed, "columns"):
        keys["columns"] = list(fed)
    # These know their classes only as 0, 1, …, or not at all. ONNX has no boolean labels.
    loses_labels = {"network", "wrapper", "CrossEntropy", "binary:logitraw"} & set(draw.about) or (
        to_onnx and y.dtype == bool
    )
    if encoder and draw.chance(0.5):
        joblib.dump(encoder, folder / keys.setdefault("classes", "classes.pkl"))
    elif classes and (encoder or loses_labels):
        keys["classes"] = classes

    for suffix in (".csv", ".parquet"):
        tables.save(held.assign(target=y[TRAIN : TRAIN + DATA]), folder / f"data{suffix}")
        tables.save(held.join(expected), folder / f"expect{suffix}")
    for suffix in (".csv", ".parquet", ".json"):
        tables.save(fresh, folder / f"rows{suffix}")
    fresh.to_pickle(folder / "rows.pkl")
    typed = prepared.inlet(X) if way is preparing.categories else X
    in_float32 = to_onnx or library == "xgboost" or "float32" in draw.about or "ratio" in X
    recipe = {
        "about": " ".join(draw.about) + f" {list(X)}",
        "member": keys,
        # What the notebook's author would answer if a refusal asked for one of these keys.
        "if_asked": {
            "types": {name: tables.type_of(column) for name, column in typed.items()},
            "sparse": sparse.issparse(fed),
            "rounds": trained.rounds,
            "dtype": "float32" if "float32" in draw.about else "float64",
            "key": key,
            "columns": list(X),
        },
        "trusted": trusted,
        "data": draw.pick(["data.csv", "data.parquet"]),
        "expect": draw.pick(["expect.csv", "expect.parquet", "expect.parquet"]),
        "tolerance": 1e-5 if in_float32 else 1e-6,
        "answers": answers(fresh).to_dict("list"),
    }
    (folder / "recipe.json").write_text(json.dumps(recipe))


def write(seed, folder):
    """Some combinations fail in the libraries themselves. Then another one is drawn."""
    failures = []
    for attempt in range(ATTEMPTS):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        np.random.seed(seed)  # for the estimators, which are left without a `random_state`
        draw = Draw(f"{seed}.{attempt}")
        try:
            run(draw, folder)
        except Exception as error:
            failures.append(f"{' '.join(draw.about)}: {error!r}")
        else:
            (folder / "abandoned.json").write_text(json.dumps(failures))
            return
    raise RuntimeError(f"Seed {seed} gives no recipe that runs: {failures}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for seed in sys.argv[2:]:
        write(int(seed), Path(sys.argv[1], seed))
