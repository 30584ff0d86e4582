"""The ways in which a notebook saves its model and its steps."""

import importlib.util
import os
import pickle
import sys

import joblib
from sklearn.pipeline import make_pipeline

from tests.ensembles.recipes import own_code


def dump(draw, thing, path):
    """Save any object. Gives the types that the reader of a skops file is asked to trust."""
    how = draw.note(draw.pick(["joblib"] * 4 + ["compressed", "pickle", "pickle", "cloudpickle", "skops"]))
    if how == "skops":
        import skops.io

        skops.io.dump(thing, path)
        trusted = skops.io.get_untrusted_types(file=path)
        skops.io.load(path, trusted=trusted)  # skops writes some objects that it cannot read back.
        return trusted
    if how.endswith("pickle"):
        path.write_bytes((pickle if how == "pickle" else importlib.import_module(how)).dumps(thing))
    else:
        joblib.dump(thing, path, compress=3 * (how == "compressed"))
    return []


def with_mlflow(flavour, model, path, rows):
    if os.environ["TEST_MLFLOW"] not in sys.path:
        sys.path.append(os.environ["TEST_MLFLOW"])
    options = {"pip_requirements": []}
    if rows is not None:
        options["signature"] = importlib.import_module("mlflow.models").infer_signature(rows)
    if flavour == "sklearn":
        options["serialization_format"] = "cloudpickle"
    importlib.import_module(f"mlflow.{flavour}").save_model(model, str(path), **options)


def save(draw, folder, trained, prepared, X, library):
    """Write the files. Gives the member keys that describe them, the `key` if any, and the types to trust."""
    model, steps, trusted = trained.model, prepared.steps, []
    keys, key = {"path": "model.pkl"}, None
    whole = trained.is_estimator and prepared.chained and draw.chance(0.55)
    if whole and steps:
        model, steps = draw.note(make_pipeline)(*steps, model), []
    is_plain = model is trained.model
    if draw.chance(0.06) and "TEST_MLFLOW" in os.environ and not draw.elsewhere:
        fed = prepared.feed(X) if is_plain else prepared.inlet(X)
        flavour = "onnx" if "model.onnx" in trained.native else library if is_plain else "sklearn"
        keys["path"] = draw.note("mlflow")
        with_mlflow(flavour, model, folder / "mlflow", fed if draw.chance(0.7) else None)
    elif is_plain and trained.native and ("model.onnx" in trained.native or draw.chance(0.55)):
        keys["path"] = draw.note(draw.pick(list(trained.native)))
        path = folder / keys["path"]
        trained.native[path.name](path if path.suffix == ".onnx" else str(path))
    elif whole and draw.chance(0.12, "wrapper"):
        wrapper = own_code.Classifier if hasattr(model, "predict_proba") else own_code.Predictor
        trusted += dump(draw, wrapper(model), folder / "model.pkl")
    elif steps and prepared.chained and draw.chance(0.3, "tuple"):
        last = draw.chance(0.7)
        trusted += dump(draw, (*steps, model) if last else (model, *steps), folder / "model.pkl")
        key, steps = len(steps) * last, []
    elif not any(isinstance(step, dict) for step in steps) and draw.chance(0.15, "dict"):
        named = {f"step{i}": step for i, step in enumerate(steps)}
        trusted += dump(draw, {"model": model, **named, "version": 3}, folder / "model.pkl")
        keys, key, steps = keys | ({"before": ["model.pkl"]} if steps else {}), "model", []
    else:
        trusted += dump(draw, model, folder / "model.pkl")
    for i, step in enumerate(steps):
        keys.setdefault("before", []).append(f"step{i}.pkl")
        trusted += dump(draw, step, folder / f"step{i}.pkl")
    return keys, key, trusted
