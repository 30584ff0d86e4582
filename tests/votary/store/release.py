"""Writes a store as this release does, for test_released.py to open in every later one.

    python -m tests.votary.store.release

That writes released/VERSION.zip; add its version to the test. Never replace that of a published release.
It holds the database as SQL, the versions' arrays and what the server answered. The original files
are left out.
"""

import json
import sqlite3
import tempfile
import zipfile
from contextlib import closing
from pathlib import Path

import joblib
from sklearn.ensemble import VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier

from ensembles.files import digest_of
from tests.servers import ROW, Server, fitted, people, wait_for, write_models
from tests.votary.changes.helpers import ok
from votary import __version__

RELEASED = Path(__file__).with_name("released")
ROWS = [*people(5, seed=7)[list(ROW)].to_dict("records"), {"age": None, "income": 1e6, "city": "Bonn"}]
COMBINERS = {
    "hard": {"kind": "vote", "voting": "hard", "ties": "confidence", "min_share": 0.7},
    "learned": {"kind": "vote", "weights": "greedy"},
    "stack": {"kind": "stack", "passthrough": True},
    "stages": {"kind": "cascade", "stages": [{"member": "linear", "threshold": 0.8}, {"member": "forest"}]},
    "cascade": {"kind": "cascade", "max_disagreement": 0.05},
    **{gate: {"kind": "gate", "gate": gate} for gate in ("linear", "clusters", "neighbours")},
}


def answers(server):
    """All that must stay the same, by where it was asked."""
    found = {}
    for name in (ensemble["name"] for ensemble in ok(server.admin.get("/v1/ensembles"))["ensembles"]):
        base = f"/v1/ensembles/{name}"
        for version in {entry["version"] for entry in ok(server.admin.get(f"{base}/versions"))["versions"]}:
            reply = server.admin.post(f"{base}/explain", json={"rows": ROWS}, params={"version": version})
            for number, row in enumerate(ok(reply)["predictions"]):
                place = f"{name} {version} row {number}"
                found[place] = row["prediction"]
                for field in ("probabilities", "votes", "weights"):
                    found |= {f"{place} {field} {key}": value for key, value in row.get(field, {}).items()}
                found |= {
                    f"{place} share {key}": part["contribution"] for key, part in row["members"].items()
                }
    for arm, report in ok(server.admin.get("/v1/ensembles/churn/experiments/x"))["arms"].items():
        found |= {f"experiment {arm} {field}": report[field] for field in ("labelled", "score")}
    return found


def write_folder(folder):
    write_models(folder)
    others = {
        "bayes": GaussianNB(),
        "near": KNeighborsClassifier(),
        "network": MLPClassifier((4,), solver="lbfgs", alpha=1, max_iter=5000, random_state=0),
        "voting": VotingClassifier([("a", LogisticRegression()), ("b", GaussianNB())], voting="soft"),
    }
    for name, model in others.items():
        joblib.dump(fitted(model), folder / "churn" / f"{name}.joblib")
    members = {name: f"churn/{name}.joblib" for name in ("bayes", "near", "network")}
    nested = {"members": {**members, "inner": "churn.yaml"}, "threshold": {"yes": 0.3}}
    (folder / "nested.yaml").write_text(json.dumps(nested))
    (folder / "opened.yaml").write_text("from: churn/voting.joblib")
    return folder


def main(folder):
    originals = {digest_of(path)[7:] for path in write_folder(folder).glob("*/*")}
    with Server(folder) as server:
        base = "/v1/ensembles/churn"
        for combiner in COMBINERS.values():
            ok(server.admin.put(f"{base}/combiner", json=combiner))
        ok(server.admin.post(f"{base}/rollback", json={"version": 1}))
        experiment = {"name": "x", "metric": "brier", "arms": {"stack": {"version": 4}}}
        server.admin.post(f"{base}/experiments", json=experiment).raise_for_status()
        server.predict("churn", ROWS, id="r")
        labels = [{"id": "r", "row": row, "label": "yes"} for row in range(len(ROWS))]
        ok(server.admin.post(f"{base}/feedback", json={"feedback": labels}))
        wait_for(lambda: ok(server.admin.get(f"{base}/experiments/x"))["arms"]["stack"]["labelled"])
        assert not ok(server.admin.get("/v1/ensembles"))["problems"]
        answered = answers(server)
    RELEASED.mkdir(exist_ok=True)
    with (
        zipfile.ZipFile(RELEASED / f"{__version__}.zip", "w", zipfile.ZIP_DEFLATED) as archive,
        closing(sqlite3.connect(folder / ".votary/votary.db")) as db,
    ):
        archive.writestr("answers.json", json.dumps(answered, indent=0))
        archive.writestr("votary.sql", "\n".join(db.iterdump()))
        for path in sorted((folder / ".votary/files").iterdir()):
            if path.name not in originals:
                archive.write(path, f"files/{path.name}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
