"""Votary through its Python interface, timed as the peers are: `ours PART` prints the seconds."""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import ensembles
from benchmarks.peers import BATCH, WORKLOAD
from benchmarks.workload import median_seconds

SIZES = (1, 32, 1000, 100_000)


def loaded(**keys: Any) -> Any:
    with tempfile.TemporaryDirectory() as scratch:
        return ensembles.load(WORKLOAD.write_definition(Path(scratch, "it.yaml"), **keys))


def method(ensemble: Any) -> Any:
    return ensemble.predict_proba if WORKLOAD.is_classification else ensemble.predict


def whole() -> dict[str, float]:
    predict = method(loaded(data=False))
    rows = [[row] for row in WORKLOAD.records(2000)]
    return {"batch": median_seconds(predict, [WORKLOAD.rows(BATCH)]), "row": median_seconds(predict, rows)}


def members() -> list[dict[str, Any]]:
    """Each member alone and in its own library, from frames of each size."""
    found = []
    for name, model in WORKLOAD.models.items():
        predict = method(ensembles.build({name: model}))
        for size in SIZES:
            rows = WORKLOAD.rows(max(size, 2000))
            frames = [rows[start : start + size] for start in range(0, min(len(rows), 200 * size), size)]
            ours, theirs = (median_seconds(call, frames, 0.1) for call in (predict, WORKLOAD.method(name)))
            found.append({"member": name, "rows": size, "votary": ours, "native": theirs})
    return found


def cascade() -> dict[str, float]:
    cascaded, full = loaded(combiner={"kind": "cascade", "max_disagreement": 0.01}), loaded()
    rows, _ = WORKLOAD.labelled("test")
    differs = float((cascaded.predict(rows) != full.predict(rows)).mean())
    rows = rows.sample(BATCH, replace=len(rows) < BATCH, random_state=0)
    return {
        "cascade": median_seconds(cascaded.predict, [rows]),
        "vote": median_seconds(full.predict, [rows]),
        "differs": differs,
    }


def features() -> dict[str, Any]:
    """Feature values for a few rows, with the background that they were taken against."""
    ensemble, rows = loaded(), WORKLOAD.records(int(sys.argv[2]))
    explained = ensemble.explain(rows, features=True)
    return {
        "seconds": median_seconds(lambda row: ensemble.explain([row], features=True), rows),
        "rows": rows,
        "background": ensemble.background.to_rows(),
        "classes": [ensemble.classes.index(row["prediction"]) for row in explained],
        "values": [row["features"] for row in explained],
    }


if __name__ == "__main__":
    parts = {"whole": whole, "members": members, "cascade": cascade, "features": features}
    print(json.dumps(parts[sys.argv[1]]()))
