"""One boosted-tree member in a compiler for trees: `boosters ENGINE MEMBER` prints its seconds, or null.

The trees alone are timed, from a matrix that is already preprocessed. An engine whose answers are off by
more than a float32 export's would be is not counted.
"""

import json
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.peers import BATCH, WORKLOAD, export_of
from benchmarks.workload import seconds

Predict = Callable[[np.ndarray], Any]


def library(model: Any) -> str:
    return type(model).__module__.partition(".")[0]


def votary(model: Any, member: str) -> Predict:
    import ensembles

    ensemble = ensembles.build({member: model})
    return ensemble.predict_proba if WORKLOAD.classified else ensemble.predict


def onedal(model: Any, member: str) -> Predict:
    import daal4py

    if library(model) == "sklearn":
        import treelite  # oneDAL reads scikit-learn's boosters through it

        model = treelite.sklearn.import_model(model)
    converted = daal4py.mb.convert_model(model)
    return converted.predict_proba if WORKLOAD.classified else converted.predict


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


def measured(engine: str, member: str) -> float | None:
    model, rows = WORKLOAD.models[member], WORKLOAD.rows(BATCH)
    expected = WORKLOAD.method(member)(rows).reshape(BATCH, -1)[:, -1]
    if hasattr(model, "steps"):
        model, rows = model[-1], model[:-1].transform(rows)
    rows = np.ascontiguousarray(rows, dtype=np.float64)
    try:
        predict = {each.__name__: each for each in (votary, onedal, tl2cgen, lleaves, onnx)}[engine](
            model, member
        )
        np.testing.assert_array_less(
            np.median(np.abs(np.reshape(predict(rows), (BATCH, -1))[:, -1] - expected)), 0.02 * expected.std()
        )
    except Exception as error:
        print(f"No {engine} for {WORKLOAD.name}'s {member}: {str(error)[:200]!r}", file=sys.stderr)
        return None
    return seconds(predict, [rows])


if __name__ == "__main__":
    print(json.dumps(measured(*sys.argv[1:])))
