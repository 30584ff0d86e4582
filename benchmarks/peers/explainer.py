"""`shap` around the native ensemble: `explainer FILE` prints its seconds a row and error at rising budgets.

FILE holds the rows, the background, the class to explain for each row, the exact values, and Votary's error.
The budget of evaluations doubles until `shap`'s error is as small as Votary's.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import shap

from benchmarks.peers.native import TYPES, frame_of, outputs_of

job = json.loads(Path(sys.argv[1]).read_text())
everything = frame_of(job["rows"] + job["background"])
categories = {
    name: pd.factorize(everything[name], use_na_sentinel=False)
    for name, kind in TYPES.items()
    if kind is object
}
matrix = everything.assign(**{name: codes for name, (codes, _) in categories.items()}).to_numpy(float)
rows, background = matrix[: len(job["rows"])], matrix[len(job["rows"]) :]


def model(cells: np.ndarray) -> np.ndarray:
    frame = pd.DataFrame(cells, columns=list(TYPES))
    frame = frame.assign(
        **{name: np.asarray(known)[frame[name].astype(int)] for name, (_, known) in categories.items()}
    )
    return outputs_of(frame).mean(axis=0)


explainer = shap.explainers.Permutation(model, shap.maskers.Independent(background, len(background)), seed=0)
one_pass = 2 * len(TYPES) + 1
explainer(rows[:1], max_evals=one_pass, silent=True)  # the first call compiles shap's kernels
found = []
for passes in (1, 2, 4, 8, 16, 32, 64):
    began = time.perf_counter()
    values = explainer(rows, max_evals=passes * one_pass, silent=True).values[
        range(len(rows)), :, job["classes"]
    ]
    taken = (time.perf_counter() - began) / len(rows)
    found.append({"seconds": taken, "error": float(np.sqrt(np.mean((values - np.array(job["exact"])) ** 2)))})
    if found[-1]["error"] <= job["error"]:
        break
print(json.dumps(found))
