"""The members, each exported with its preprocessing and run by ONNX Runtime.

As a program, it prints the seconds that each member takes in ONNX Runtime and in its own library.
"""

import json
import sys
from typing import Any

import numpy as np
from skl2onnx.common.data_types import FloatTensorType, StringTensorType

from benchmarks.peers import BATCH, WORKLOAD
from benchmarks.peers.export import session
from benchmarks.peers.native import NAMES, TYPES
from benchmarks.workload import median_seconds

NUMBERS_ONLY = object not in TYPES.values()


def session_of(name: str) -> Any:
    """The member's session, or None if it cannot be exported or loaded."""
    inputs = [
        (column, (FloatTensorType if t is float else StringTensorType)([None, 1]))
        for column, t in TYPES.items()
    ]
    inputs = [("x", FloatTensorType([None, len(TYPES)]))] if NUMBERS_ONLY else inputs
    try:
        return session(WORKLOAD.models[name], inputs, name)
    except Exception as error:
        print(f"No ONNX for {WORKLOAD.name}'s {name}: {str(error)[:300]!r}", file=sys.stderr)
        return None


SESSIONS = {name: found for name in NAMES if (found := session_of(name))}
INPUTS = [each.name for each in next(iter(SESSIONS.values())).get_inputs()]


def feed_of_rows(rows: list[dict[str, Any]]) -> dict[str, np.ndarray]:
    if NUMBERS_ONLY:
        return {"x": np.array([[row[name] for name in TYPES] for row in rows], dtype=np.float32)}
    return {
        key: np.array([[row[name]] for row in rows], dtype=np.float32)
        if kind is float
        else np.array([[row[name] or "nan"] for row in rows], dtype=object)
        for key, (name, kind) in zip(INPUTS, TYPES.items(), strict=True)
    }


def feed_of_frame(frame: Any) -> dict[str, np.ndarray]:
    if NUMBERS_ONLY:
        return {"x": frame.to_numpy(np.float32)}
    return {
        key: (
            frame[name].to_numpy(np.float32)
            if kind is float
            else frame[name].to_numpy(object, na_value="nan")
        )[:, None]
        for key, (name, kind) in zip(INPUTS, TYPES.items(), strict=True)
    }


def outputs_of(feed: dict[str, np.ndarray]) -> np.ndarray:
    outputs = np.array([each.run(None, feed)[-1] for each in SESSIONS.values()])
    return outputs if WORKLOAD.is_classification else outputs[:, :, 0]


if __name__ == "__main__":
    frame = WORKLOAD.rows(BATCH)
    feed = feed_of_frame(frame)
    rows = [[row] for row in WORKLOAD.records(2000)]
    all_exported = len(SESSIONS) == len(NAMES)
    timings = {
        "feed": median_seconds(feed_of_frame, [frame]),
        "onnx": {
            name: median_seconds(lambda f, s=each: s.run(None, f), [feed]) for name, each in SESSIONS.items()
        },
        "native": {name: median_seconds(WORKLOAD.method(name), [frame]) for name in NAMES},
        "row": median_seconds(lambda row: outputs_of(feed_of_rows(row)).mean(axis=0), rows)
        if all_exported
        else None,
    }
    print(json.dumps(timings))
