"""Helpers for the member tests: made-up rows, custom transformers, and ensembles of a single model."""

import io
import json

import joblib
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin

import ensembles
from ensembles import stored
from ensembles.data.from_frames import as_table
from ensembles.files import Files
from ensembles.members import Loading, load_member
from ensembles.members.spec import MemberSpec

NUMBERS = ["age", "monthly fee"]
WORDS = ["plan", "zip"]


def customers(count=240, seed=0):
    """The inputs, a label, and a positive amount."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "age": rng.integers(18, 80, count),
            "plan": rng.choice(["Month to month", "One year", "Two year"], count),
            "monthly fee": rng.normal(60, 15, count).round(2),
            "zip": rng.choice(["007", "042", "NA"], count),
        }
    )
    score = (
        (X["age"] - 49) / 15
        + (X["monthly fee"] - 60) / 15
        + 2 * (X["plan"] == "One year")
        - (X["zip"] == "007")
    )
    score += rng.normal(0, 0.5, count)
    return X, np.where(score > 0.3, "yes", "no"), np.exp(3 + score / 3)


def saved(folder, model, name="model.joblib"):
    joblib.dump(model, folder / name)
    return name


def definition(folder, members, data=None, **keys):
    """`data` is a frame whose last column is the target."""
    if data is not None:
        data.to_csv(folder / "data.csv", index=False)
        keys["data"] = {"path": "data.csv", "target": data.columns[-1]}
    (folder / "ensemble.yaml").write_text(json.dumps({"members": members, **keys}))
    return folder / "ensemble.yaml"


def alone(folder, model, data=None, loading=None, **keys):
    """An ensemble of one model, or of one file in `folder`, with these member keys."""
    path = model if isinstance(model, str) else saved(folder, model)
    return ensembles.load(definition(folder, {"m": {"path": path, **keys}}, data), **(loading or {}))


def expecting(folder, model, answers, rows=None, file="expect.csv", **keys):
    """`alone`, with an `expect` of these columns of answers. The rows default to the customers' numbers."""
    table = (customers()[0][NUMBERS] if rows is None else rows).assign(**answers)
    table.to_parquet(folder / file) if file.endswith(".parquet") else table.to_csv(folder / file, index=False)
    return alone(folder, model, expect=file, **keys)


def readings(ensemble):
    """What was decided about the member "m", with the reasons."""
    return {each["reading"]: each["why"] for each in ensemble.describe()["members"]["m"]["readings"]}


def assert_same(ensemble, rows, expected, tolerance=1e-6):
    """In a batch, and row by row."""
    answer = ensemble.predict_proba if np.ndim(expected) == 2 else ensemble.predict
    np.testing.assert_allclose(answer(rows), expected, rtol=tolerance, atol=tolerance)
    for i in range(3):
        np.testing.assert_allclose(
            answer(rows[i : i + 1]), expected[i : i + 1], rtol=tolerance, atol=tolerance
        )


def as_a_worker_would(folder, rows, **keys):
    """The output of a member that was built from stored files, written, and read back."""
    loading = Loading(Files(folder / "files"))
    spec = MemberSpec(**keys).map_files(lambda file: loading.files.add(folder / file))
    stored.write(load_member("m", spec, loading), written := io.BytesIO())
    (folder / "member").write_bytes(written.getvalue())
    member = stored.read(folder / "member")
    member.warm(loading)
    return member, member.run(as_table(member.schema, rows), {})


class Own(TransformerMixin, BaseEstimator):
    """A transformer as people write them: it learns nothing, and does not say what it takes."""

    def fit(self, X, y=None):
        return self


class FeePerYear(Own):
    def transform(self, X):
        return X.assign(ratio=X["monthly fee"] / X["age"], plan=X["plan"].str.lower())


class Centred(Own):
    def transform(self, X):
        return X - X.mean()


class FilledFromTheBatch(Own):
    def transform(self, X):
        return X.fillna(X.median()).fillna(0)


class Month(Own):
    def transform(self, X):
        return X.assign(day=X["day"].dt.month)


class AsText(Own):
    def transform(self, X):
        return X.astype(str)
