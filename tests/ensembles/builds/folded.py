"""Cross-validations as users run them, saved with a definition."""

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier
from sklearn.model_selection import KFold

import ensembles
from ensembles.errors import VotaryError
from tests.ensembles.samples import table, unfitted

DATA = "data: {path: train.parquet, target: y, fold: fold}"
NO_FOLD = "data: {path: train.parquet, target: y}"
TWO, THREE = ("no", "yes"), ("high", "low", "mid")


def fold_column(rows, count=3, seed=0):
    folds = np.empty(rows, int)
    for k, (_, test) in enumerate(KFold(count, shuffle=True, random_state=seed).split(folds)):
        folds[test] = k
    return folds


def answers(model, x):
    return model.predict_proba(x) if is_classifier(model) else model.predict(x)


class CrossValidation:
    def __init__(self, folder, classes=("no", "yes"), rows=240, count=3, seed=0):
        self.folder = folder
        self.x, self.y = table(rows, seed, classes)
        self.y, self.folds = np.asarray(self.y), fold_column(rows, count)
        self.models = {}
        self.write_data()

    def write_data(self, folds=None, file="train.parquet"):
        frame = self.x.assign(y=self.y, fold=self.folds if folds is None else folds)
        (frame.to_csv if file.endswith("csv") else frame.to_parquet)(self.folder / file, index=False)

    def fit(self, name, model, folds=None):
        """Saves NAME0.joblib and so on."""
        folds = self.folds if folds is None else folds
        self.models[name] = [
            clone(model).fit(self.x[folds != k], self.y[folds != k]) for k in np.unique(folds)
        ]
        for k, each in enumerate(self.models[name]):
            joblib.dump(each, self.folder / f"{name}{k}.joblib")
        return self.models[name]

    def refit(self, name):
        """Saves NAME-all.joblib, fitted on every row, and NAME.parquet with the out-of-fold answers."""
        model = clone(self.models[name][0]).fit(self.x, self.y)
        joblib.dump(model, self.folder / f"{name}-all.joblib")
        self.write_oof(name, self.oof(name))
        return model

    def write_oof(self, name, values):
        self.frame_of(values).to_parquet(self.folder / f"{name}.parquet")

    def frame_of(self, values):
        columns = ["prediction"] if values.ndim == 1 else [f"probability_{c}" for c in np.unique(self.y)]
        return pd.DataFrame(values, columns=columns)

    def oof(self, name):
        each = np.array([answers(model, self.x) for model in self.models[name]])
        return each[self.folds, np.arange(len(self.x))]

    def mean(self, name, x):
        return np.mean([answers(model, x) for model in self.models[name]], axis=0)

    def definition(self, *lines, data=DATA, **members):
        """A member that is not given has its fold models."""
        members = members or dict.fromkeys(self.models)
        written = [f"  {name}: {keys or f'{{folds: {name}?.joblib}}'}" for name, keys in members.items()]
        path = self.folder / "ensemble.yaml"
        path.write_text("\n".join(["members:", *written, data, *lines]))
        return path


def crossed(folder, classes=TWO, names=("linear", "forest"), **options):
    cv = CrossValidation(folder, classes, **options)
    for name in names:
        cv.fit(name, unfitted(classes)[name])
    return cv


def refusal(path, code):
    with pytest.raises(VotaryError) as raised:
        ensembles.load(path)
    assert raised.value.code == code, raised.value
    return str(raised.value)
