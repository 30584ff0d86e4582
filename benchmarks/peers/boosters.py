"""One boosted-tree member in a compiler for trees: `boosters ENGINE MEMBER` prints its seconds, or null.

The trees alone are timed, from a matrix that is already preprocessed. An engine is left out if it cannot run
the member, or if its answers differ from the original's by more than rounding to float32 explains.
"""

import json
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.peers import BATCH, WORKLOAD, export_of
from benchmarks.workload import median_seconds

Predict = Callable[[np.ndarray], Any]


def library(model: Any) -> str:
    return type(model).__module__.partition(".")[0]


def votary(model: Any, member: str) -> Predict:
    import ensembles

    ensemble = ensembles.build({member: model})
    return ensemble.predict_proba if WORKLOAD.is_classification else ensemble.predict


def onedal(model: Any, member: str) -> Predict:
    import daal4py

    if library(model) == "sklearn":
        import treelite  # oneDAL reads scikit-learn's boosters through it

        model = treelite.sklearn.import_model(model)
    converted = daal4py.mb.convert_model(model)
    return converted.predict_proba if WORKLOAD.is_classification else converted.predict


def tl2cgen(model: Any, member: str) -> Predict:
    import tl2cgen
    import treelite

    path = export_of(member, "-tl2cgen.so")
    if not path.exists():
        importers = {
            "lightgbm": lambda: treelite.frontend.from_lightgbm(model.booster_),
            "xgboost": lambda: treelite.frontend.from_xgboost(model.get_booster()),
            "sklearn": lambda: treelite.sklearn.import_model(model),
        }
        tl2cgen.export_lib(
            importers[library(model)](), "gcc", path, {"quantize": 1, "parallel_comp": 16}, nthread=1
        )
    predictor = tl2cgen.Predictor(path, nthread=1)
    return lambda rows: predictor.predict(tl2cgen.DMatrix(rows.astype(predictor.threshold_type, copy=False)))


def lleaves(model: Any, member: str) -> Predict:
    import lleaves

    text = export_of(member, ".txt")
    model.booster_.save_model(text)
    compiled = lleaves.Model(str(text))
    compiled.compile(cache=str(export_of(member, "-lleaves.o")))
    return lambda rows: compiled.predict(rows, n_jobs=1)


def onnx(model: Any, member: str) -> Predict:
    from skl2onnx.common.data_types import FloatTensorType

    from benchmarks.peers.export import session

    trees = session(model, [("x", FloatTensorType([None, model.n_features_in_]))], member, "-trees.onnx")
    return lambda rows: trees.run(None, {"x": rows.astype(np.float32)})[-1]


ENGINES = {"votary": votary, "onedal": onedal, "tl2cgen": tl2cgen, "lleaves": lleaves, "onnx": onnx}


def measured(engine: str, member: str) -> float | None:
    model, rows = WORKLOAD.models[member], WORKLOAD.rows(BATCH)
    expected = WORKLOAD.method(member)(rows).reshape(BATCH, -1)[:, -1]
    if hasattr(model, "steps"):
        model, rows = model[-1], model[:-1].transform(rows)
    rows = np.ascontiguousarray(rows, dtype=np.float64)
    try:
        predict = ENGINES[engine](model, member)
        answers = np.reshape(predict(rows), (BATCH, -1))[:, -1]
        np.testing.assert_array_less(np.median(np.abs(answers - expected)), 0.02 * expected.std())
    except Exception as error:
        print(f"No {engine} for {WORKLOAD.name}'s {member}: {str(error)[:200]!r}", file=sys.stderr)
        return None
    return median_seconds(predict, [rows])


if __name__ == "__main__":
    print(json.dumps(measured(*sys.argv[1:])))
