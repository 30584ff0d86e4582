"""Small tables and members for the tests of combiners, explanations and builds."""

from functools import cache

import joblib
import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor

ROW = [{"x": 0}]


def always(label, classes=None):
    """A classifier of the column x that is sure of one label."""
    classes = classes or [label]
    return DummyClassifier(strategy="constant", constant=[label]).fit(
        pd.DataFrame({"x": [0] * len(classes)}), classes
    )


def believing(shares):
    """A classifier of the column x that always gives these probabilities, by class."""
    rows = pd.DataFrame({"x": [0] * len(shares)})
    return DummyClassifier().fit(rows, list(shares), sample_weight=list(shares.values()))


def saying(number):
    return DummyRegressor(strategy="constant", constant=number).fit(pd.DataFrame({"x": [0]}), [0])


def named(models):
    return {f"m{i}": model for i, model in enumerate(models)}


class Scripted:
    """Answers row x with its x-th line of probabilities, and notes the rows that it was asked."""

    asked = []

    def __init__(self, probabilities, name=""):
        self.probabilities, self.name = np.asarray(probabilities, dtype=float), name
        self.classes_ = np.arange(self.probabilities.shape[1])
        self.feature_names_in_ = np.array(["x"], dtype=object)

    def predict_proba(self, rows):
        numbers = np.nan_to_num(rows["x"].to_numpy(float)).astype(int) % len(self.probabilities)
        Scripted.asked += [(self.name, number) for number in numbers.tolist()]
        return self.probabilities[numbers]

    def predict(self, rows):
        numbers = np.nan_to_num(rows["x"].to_numpy(float)).astype(int) % len(self.probabilities)
        return self.probabilities[numbers].argmax(axis=1)


def numbered(count):
    return pd.DataFrame({"x": np.arange(count, dtype=float)})


def table(rows, seed=0, classes=("no", "yes")):
    """Three numbers and a category, with labels that they partly explain. Without classes, a regression."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 3)), columns=["a", "b", "c"])
    frame["kind"] = random.choice(["red", "green", "blue"], rows)
    signal = frame.a + frame.b * frame.c + (frame.kind == "red") + random.normal(0, 0.5, rows)
    if not classes:
        return frame, signal.rename("y") * 10 + 50
    edges = np.linspace(-2, 2.6, len(classes) + 1)[1:-1]
    return frame, pd.Series(np.array(classes)[np.searchsorted(edges, signal)], name="y")


def prepared(model):
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return make_pipeline(
        make_column_transformer((StandardScaler(), ["a", "b", "c"]), (encoder, ["kind"])), model
    )


def unfitted(classes=("no", "yes")):
    if classes:
        models = LogisticRegression(), GaussianNB(), RandomForestClassifier(8, max_depth=6, random_state=0)
    else:
        tree = DecisionTreeRegressor(max_depth=4, random_state=0)
        models = Ridge(), tree, RandomForestRegressor(8, max_depth=6, random_state=0)
    return dict(zip(("linear", "other", "forest"), map(prepared, models), strict=True))


@cache
def trio(classes=("no", "yes")):
    """Three members trained on `table`."""
    return {name: model.fit(*table(400, 0, classes)) for name, model in unfitted(classes).items()}


def saved(folder, members, lines="", data=None):
    """Write the members and a definition with these further lines. Gives the definition's path."""
    folder.mkdir(parents=True, exist_ok=True)
    text = "members:\n" if members else ""
    for name, model in members.items():
        joblib.dump(model, folder / f"{name}.joblib")
        text += f"  {name}: {name}.joblib\n"
    if data:
        data[0].assign(y=data[1]).to_csv(folder / "fit.csv", index=False)
        text += "data: {path: fit.csv, target: y}\n"
    (folder / "it.yaml").write_text(text + lines)
    return folder / "it.yaml"
