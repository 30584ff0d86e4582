import io
import shutil

import pandas as pd

from tests.servers import ROW, people, wait_for
from tests.votary.protocols.test_forms import tensors


def test_every_protocol_gives_a_unit_the_answer_of_its_arm(server):
    base = "/v1/ensembles/halved"
    shutil.copy(server.folder / "churn.yaml", server.folder / "halved.yaml")
    wait_for(lambda: server.http.get(base).is_success)
    arm = {"combiner": {"kind": "vote", "weights": {"linear": 1, "boost": 0, "forest": 0}}}
    plan = {"mode": "split", "metric": "accuracy", "arms": {"b": arm}, "shares": {"control": 0.5, "b": 0.5}}
    assert server.admin.post(f"{base}/experiments", json={"name": "half", **plan}).is_success

    frame, options = people(3000)[list(ROW)], {"unit_column": "income"}
    rows = frame.to_dict("records")
    native = server.predict("halved", rows, **options)["predictions"]
    pinned = {n: server.predict("halved", rows, {"version": n})["predictions"] for n in (1, 2)}
    assert {(row["arm"], row["version"]) for row in native} == {("control", 1), ("b", 2)}
    assert all(row.items() >= pinned[row["version"]][n].items() for n, row in enumerate(native))
    expected = {
        "arm": [row["arm"] for row in native],
        "vote_boost": [row["votes"].get("boost") for row in native],
    }

    reply = server.http.post(
        f"{base}/predict", json={"rows": rows, **options}, headers={"accept": "text/csv"}
    )
    table = pd.read_csv(io.StringIO(reply.text), usecols=list(expected)).astype(object)
    assert table.where(table.notna(), None).to_dict("list") == expected

    infer = {
        "inputs": tensors(frame),
        "parameters": options,
        "outputs": [{"name": name} for name in expected],
    }
    outputs = server.http.post("/v2/models/halved/infer", json=infer).json()["outputs"]
    assert {output["name"]: output["data"] for output in outputs} == expected

    instances = {"instances": rows, "parameters": options | {"votes": True}}
    assert server.http.post("/v1/models/halved:predict", json=instances).json()["predictions"] == native
    server.admin.post(f"{base}/experiments/half/stop")
