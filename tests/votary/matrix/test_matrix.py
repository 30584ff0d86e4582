"""Every kind of ensemble through every feature of the server, judged by its own fitted models.

A new kind is one entry in kinds.py. A new feature is one test here that takes `case`.
"""

import io
import json
import struct
from collections import Counter
from contextlib import ExitStack, closing

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv as pcsv
import pyarrow.parquet as pq
import pytest

from tests.servers import Server, wait_for
from tests.votary.changes.helpers import ok, problems, upload
from tests.votary.experiments.conftest import Lab
from tests.votary.matrix import steps
from tests.votary.monitoring.conftest import samples, total
from tests.votary.scoring.harness import Harness
from votary.protocols.mlflow import MLflowCodec

for library in ("catboost", "lightgbm", "xgboost", "skl2onnx", "onnxruntime"):
    pytest.importorskip(library)

from tests.votary.matrix.cases import DATA_SEED, Case, Trained, as_json, flat  # noqa: E402
from tests.votary.matrix.kinds import KINDS, customers  # noqa: E402
from tests.votary.matrix.oracles import label_text  # noqa: E402

pytestmark = pytest.mark.slow

CSV, PARQUET, ARROW = "text/csv", "application/vnd.apache.parquet", "application/vnd.apache.arrow.stream"


class Site:
    """One server with every kind, which can be restarted."""

    def __init__(self, folder, scratch):
        self.folder, self.scratch, self._stack = folder, scratch, ExitStack()
        self.cases = {name: Case(name, Trained(name, folder, 0), self) for name in KINDS}
        self.restart()

    def restart(self):
        self.close()
        self.server = self._stack.enter_context(
            Server(self.folder, "--record", 1, "--import", steps.__name__, build_standby=True)
        )
        assert problems(self.server) == {}

    def close(self):
        self._stack.close()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with closing(Site(tmp_path_factory.mktemp("models"), tmp_path_factory.mktemp("retrained"))) as site:
        yield site
        assert "Traceback" not in site.server.log


@pytest.fixture(params=KINDS)
def case(request, site):
    return site.cases[request.param]


def keyed(rows, prefix):
    return rows.assign(key=[f"{prefix}-{row}" for row in range(len(rows))])


def test_the_description(case):
    described, trained = ok(case.server.http.get(case.path)), case.first
    assert described["classes"] == trained.classes
    assert {column["name"] for column in described["inputs"]} == set(case.frame)
    assert all(member["compiled"] for member in described["members"].values()) == trained.kind.compiled
    assert len(case.server.predict(case.name, [described["example"]])["predictions"]) == 1


def test_json(case):
    case.first.check(case.predict(), case.rows)
    case.first.check([case.predict(case.rows[row : row + 1])[0] for row in range(3)], case.rows[:3])
    names = [column["name"] for column in ok(case.server.http.get(case.path))["inputs"]]
    lists = [[record[name] for name in names] for record in case.records]
    case.first.check(flat(case.server.predict(case.name, lists)["predictions"]), case.rows)


def test_a_large_request(case):
    rows = customers(2500, 8)
    case.first.check(case.predict(rows), rows)


def test_the_library(case):
    case.first.check(flat(case.first.library.explain(case.frame)), case.rows)


def written(frame, media_type):
    if media_type == CSV:
        return frame.to_csv(index=False).encode()
    if media_type == PARQUET:
        return frame.to_parquet()
    table, out = pa.Table.from_pandas(frame), io.BytesIO()
    with pa.ipc.new_stream(out, table.schema) as writer:
        writer.write_table(table)
    return out.getvalue()


def read(content, media_type):
    if media_type == CSV:
        return pcsv.read_csv(
            io.BytesIO(content), convert_options=pcsv.ConvertOptions(strings_can_be_null=True)
        )
    if media_type == PARQUET:
        return pq.read_table(io.BytesIO(content))
    return pa.ipc.open_stream(content).read_all()


@pytest.mark.parametrize("media_type", [CSV, PARQUET, ARROW], ids=["csv", "parquet", "arrow"])
def test_tables(case, media_type):
    headers = {"content-type": media_type, "accept": media_type}
    reply = case.server.http.post(
        f"{case.path}/predict", content=written(case.frame, media_type), headers=headers
    )
    assert reply.status_code == 200, reply.text
    case.first.check(read(reply.content, media_type).to_pylist(), case.rows)


def tensor_of(name, cells, binary):
    """An input tensor, and the bytes that follow the JSON for it."""
    text = any(isinstance(cell, str) for cell in cells)
    tensor = {"name": name, "datatype": "BYTES" if text else "FP64", "shape": [len(cells), 1]}
    if not binary:
        return tensor | {"data": cells}, b""
    encoded = (struct.pack("<I", len(cell.encode())) + cell.encode() for cell in cells)
    content = b"".join(encoded) if text else np.array(cells, "<f8").tobytes()
    return tensor | {"parameters": {"binary_data_size": len(content)}}, content


@pytest.mark.parametrize("binary", [False, True], ids=["json", "binary"])
def test_open_inference(case, binary):
    expected = case.first.expected(case.rows)
    inputs, contents = zip(
        *(tensor_of(name, [record[name] for record in case.records], binary) for name in case.frame),
        strict=True,
    )
    outputs = ["predict" if name == "prediction" else name for name in expected[0]]
    head = json.dumps({"inputs": inputs, "outputs": [{"name": name} for name in outputs]}).encode()
    headers = {"inference-header-content-length": str(len(head))} if binary else {}
    reply = case.server.http.post(
        f"/v2/models/{case.name}/infer", content=head + b"".join(contents), headers=headers
    )
    columns = [output["data"] for output in ok(reply)["outputs"]]
    case.first.compare(
        [dict(zip(expected[0], row, strict=True)) for row in zip(*columns, strict=True)], expected
    )


def test_kserve(case):
    path, body = f"/v1/models/{case.name}", {"instances": case.records}
    labels = ok(case.server.http.post(f"{path}:predict", json=body))["predictions"]
    case.first.check([{"prediction": label} for label in labels], case.rows, "prediction")
    case.first.check(flat(ok(case.server.http.post(f"{path}:explain", json=body))["explanations"]), case.rows)


def test_mlflow(case):
    """A server answers MLflow's path for one ensemble only, so this goes to a scorer in this process."""
    split = {"columns": list(case.frame), "data": [list(record.values()) for record in case.records]}
    with closing(Harness()) as harness:
        harness.serve(case.first.library)
        call = harness.ask({"dataframe_split": split, "params": {"votes": True}}, MLflowCodec)
    case.first.check(flat(call.json["predictions"]), case.rows)


def explained_value(answer, right):
    """What an explanation adds up to: the number, or the probability of the answer or the leading class."""
    if "probabilities" not in answer:
        return right["prediction"]
    if right["prediction"] is None:
        return max(value for name, value in right.items() if name.startswith("probability_"))
    return right[f"probability_{label_text(right['prediction'])}"]


def check_explanations(trained, answers, rows):
    trained.check(flat(answers), rows)
    for answer, right in zip(answers, trained.expected(rows), strict=True):
        whole = pytest.approx(explained_value(answer, right), abs=10 * trained.kind.tolerance)
        contributions = sum(each["contribution"] for each in answer["members"].values())
        assert answer["baseline"] + contributions + answer.get("adjustment", 0) == whole
        if "features" in answer:
            assert answer["features_baseline"] + sum(answer["features"].values()) == whole


@pytest.mark.parametrize("features", [False, True], ids=["members", "features"])
def test_explain(case, features):
    count = 3 if features else len(case.rows)
    body, params = {"rows": case.records[:count]}, {"features": features}
    answers = ok(case.server.http.post(f"{case.path}/explain", json=body, params=params))["predictions"]
    check_explanations(case.first, answers, case.rows[:count])
    assert set(answers[0].get("features", ())) == (set(case.frame) if features else set())


def test_metrics_and_traffic(case):
    def counted():
        found = Counter()
        for sample in samples(case.server):
            if sample.labels.pop("ensemble", None) == case.name and sample.name.endswith("_total"):
                found[sample.name.removeprefix("votary_").removesuffix("_total"), *sample.labels.values()] = (
                    sample.value
                )
        return found

    expected, right = (
        Counter({("rows",): len(case.rows)}),
        pd.DataFrame(case.first.expected(case.rows), dtype=object),
    )
    expected.update({("missing_values", name): count for name, count in case.frame.isna().sum().items()})
    answered = right.prediction.notna()
    for name in right.filter(regex="^vote_"):
        member, ran = name.removeprefix("vote_"), right[name].notna()
        expected["member_rows", member] = ran.sum()
        if case.first.classes:
            expected["member_disagreements", member] = (
                ran & answered & (right[name] != right.prediction)
            ).sum()
        else:
            votes = np.expm1(right[name].astype(float)) if "output" in case.first.kind.keys else right[name]
            expected["member_deviation", member] = (votes - right.prediction).abs().sum()
    if case.first.classes:
        expected["abstentions",] = (~answered).sum()
        expected.update(("predictions", label_text(label)) for label in right.prediction[answered])

    before = counted()
    case.predict()
    after = wait_for(lambda: (now := counted())["rows",] > before["rows",] and now)
    assert {key: after[key] - before[key] for key in expected} == pytest.approx(expected)
    traffic = ok(case.server.http.get(f"{case.path}/traffic"))
    assert traffic["rows"] == after["rows",]
    if case.first.classes:
        assert sum(traffic["predictions"].values()) + traffic["abstentions"] == traffic["rows"]


def test_swap_and_rollback(case):
    second = case.second
    assert second.expected(case.rows) != case.first.expected(case.rows)
    case.first.check(case.predict(), case.rows)
    second.check(case.predict(params={"version": 2}), case.rows)
    member = next(iter(second.models))
    if member in ok(case.server.http.get(case.path))["members"]:  # else it is nested, or inside `from`
        mixed = case.first.with_member(member, second)
        content = (second.folder / second.files[member]).read_bytes()
        field = "folds" if second.kind.folds else "file"
        reply = ok(case.server.admin.put(f"{case.path}/members/{member}", files={field: content}))
        assert bool(reply["comparison"]) == bool(reply["scores_after"]) != bool(reply["not_compared"])
        mixed.check(case.predict(), case.rows)
        case.make_live(1)
        case.first.check(case.predict(), case.rows)


@pytest.mark.parametrize("source", ["saved", "pulled"])
def test_a_bundle(case, source, tmp_path):
    path, name = tmp_path / "it.votary", f"{case.name}-{source}"
    if source == "saved":
        case.first.library.save(path)
    else:
        path.write_bytes(case.server.admin.get(f"{case.path}/versions/1/bundle").raise_for_status().content)
    url = f"/v1/ensembles/{name}"
    ok(case.server.admin.put(url, json={"bundle": upload(case.server, path.read_bytes())}))
    assert flat(case.server.predict(name, case.records)["predictions"]) == case.predict()
    ok(case.server.admin.delete(url))


def test_drift(case):
    def drift(rows):
        """A version's sample starts empty when it becomes live."""
        samples(case.server)
        case.make_live(2)
        case.predict(rows)
        found = wait_for(lambda: (now := ok(case.server.http.get(f"{case.path}/drift")))["rows"] and now)
        gauges = samples(case.server)
        case.make_live(1)
        assert total(gauges, "input_drift_moved", ensemble=case.name) == len(found["moved"])
        assert found["rows"] == len(rows)
        return found

    def observed(column):
        shares = {each["label"]: each["observed"] for each in column["bins"] if each["observed"]}
        return {None if label == "(abstained)" else label: share for label, share in shares.items()}

    second, rows = case.second, customers(300, DATA_SEED + 1)
    steady = drift(rows)
    inputs = {column["name"]: column for column in steady["inputs"]}
    assert (steady["status"], set(inputs)) == ("steady", set(case.frame) - set(second.kind.unwatched))
    if second.classes and len(second.classes) == 2:
        assert observed(steady["answers"]) == case.shares(row["prediction"] for row in second.expected(rows))
    if "city" in inputs:
        assert observed(inputs["city"]) == case.shares(rows.city)

    shifted = rows.assign(age=rows.age + 40, city="Lima", note=rows.note + " angry slow" * 3)
    changed = {name for name in inputs if not second.named(rows)[name].equals(second.named(shifted)[name])}
    moved = drift(shifted)
    assert (moved["status"], set(moved["moved"])) == ("moved", changed)


def score_of(trained, answers, rows):
    """The accuracy, or the mean absolute error."""
    pairs = zip((answer["prediction"] for answer in answers), rows[trained.kind.target], strict=True)
    return np.mean([answer == truth if trained.classes else abs(answer - truth) for answer, truth in pairs])


@pytest.mark.parametrize("mode", ["shadow", "split"])
def test_experiment(case, mode):
    arms, rows = {"control": case.first, "b": case.second}, keyed(case.rows, mode)
    lab = Lab(case.server, case.name, mode)
    lab.start(mode=mode, arms={"b": {"version": 2}}, metric="accuracy" if case.first.classes else "mae")
    try:
        answers = case.predict(rows, id_column="key")
        labels = rows[case.first.kind.target].tolist()
        ok(lab.send([{"id": key, "label": label} for key, label in zip(rows.key, labels, strict=True)]))
        report = wait_for(lambda: (now := lab.report(len(rows)))["labelled"] == len(rows) and now)
    finally:
        lab.stop()
    served = np.array([answer.get("arm", "control") for answer in answers])
    for arm, trained in arms.items():
        own = (served == arm).nonzero()[0]
        if arm == "control" or mode == "split":
            trained.check([answers[row] for row in own], rows.iloc[own])
        judged = rows.iloc[own] if mode == "split" else rows
        found = report["arms"][arm]
        assert (found["rows"], found["errors"]) == (len(judged), 0)
        assert found["score"] == pytest.approx(score_of(trained, trained.expected(judged), judged), rel=1e-5)


def test_label_queue(case):
    rows, lab = keyed(case.rows, "queue"), Lab(case.server, case.name, "queue")
    pairs = zip(rows.key, case.first.expected(rows), case.second.expected(rows), strict=True)
    disputed = {key for key, one, other in pairs if one["prediction"] != other["prediction"]}
    lab.start(labels="queue", arms={"b": {"version": 2}}, metric="accuracy" if case.first.classes else "mae")
    try:
        case.predict(rows, id_column="key")
        lab.report(len(rows))
    finally:
        lab.stop()
    queued = {each["id"] for each in ok(case.server.admin.get(f"{lab.path}/queue?limit=10000"))["queue"]}
    assert queued == disputed if case.first.classes else queued <= disputed


def test_a_canary_and_its_estimate(case):
    metric, rows = "accuracy" if case.first.classes else "mae", keyed(case.rows, "canary")
    lab = Lab(case.server, case.name, "canary")
    started = ok(lab.ask({"allow": "worse"}, mode="canary", arms={"b": {"version": 2}}, metric=metric))
    try:
        answers = case.predict(rows, id_column="key")
    finally:
        lab.stop()
    own = [row for row, answer in enumerate(answers) if answer["arm"] == "control"]
    case.first.check([answers[row] for row in own], rows.iloc[own])
    history = ok(case.server.admin.get(f"{case.path}/versions"))["versions"]
    scores = {entry["version"]: entry["scores"][metric] for entry in history if entry["scores"]}
    difference = started["estimate"]["arms"]["b"]["difference"]
    assert difference == (pytest.approx(scores[2] - scores[1], rel=0.05, abs=1e-6) if scores else None)


def test_quality(case):
    """Other tests send labels too, so this compares the totals before and after its own."""
    rows, second = keyed(case.rows, "quality"), case.second

    def totals():
        """For the ensemble and each member, its labelled rows and the sum of their scores."""
        versions = ok(case.server.admin.get(f"{case.path}/quality"))["versions"]
        found = next((each for each in versions if each["version"] == 2), {"labelled": 0, "members": {}})
        metric = "accuracy" if second.classes else "mae"
        return {
            name: np.array([1, each["scores"][metric]]) * each["labelled"]
            for name, each in ({None: found} | found["members"]).items()
            if each["labelled"]
        }

    case.predict(rows, id_column="key", params={"version": 2})
    before, labels = totals(), zip(rows.key, rows[second.kind.target].tolist(), strict=True)
    receipt = ok(Lab(case.server, case.name).send([{"id": key, "label": label} for key, label in labels]))
    after = wait_for(
        lambda: (now := totals()).get(None, [0])[0] - before.get(None, [0])[0] == len(rows) and now
    )
    assert receipt["accepted"] == len(rows)
    right = pd.DataFrame(second.expected(rows), dtype=object)
    for name, total_after in after.items():
        answers = right[f"vote_{name}" if name else "prediction"]
        ran = answers.notna().to_numpy() | (name is None)
        if name and "output" in second.kind.keys:
            answers = np.expm1(answers.astype(float))
        score = score_of(second, [{"prediction": answer} for answer in answers[ran]], rows[ran])
        assert total_after - before.get(name, 0) == pytest.approx([ran.sum(), ran.sum() * score], rel=1e-5)


@pytest.mark.parametrize(
    "kind", ["native", "nested", "from", "folds", "many-classes", "booleans", "threshold", "logged"]
)
def test_adapt(site, kind):
    """A copy adapts, since the other tests need the case's own weights."""
    case, name, rows = site.cases[kind], f"{kind}-adapting", keyed(customers(200, 9), "adapt")
    trained, server, path = case.first, case.server, f"/v1/ensembles/{name}"
    definition = trained.definition(lambda file: upload(server, (trained.folder / file).read_bytes()))
    definition.pop("coverage", None)
    ok(server.admin.put(path, json=definition | {"combiner": {"adapt": True}}))
    server.predict(name, as_json(trained.named(rows).assign(key=rows.key)), id_column="key")
    labels = zip(rows.key, rows[trained.kind.target].tolist(), strict=True)
    ok(server.admin.post(f"{path}/feedback", json={"feedback": [{"id": i, "label": v} for i, v in labels]}))
    wait_for(lambda: ok(server.http.get(path))["revision"])
    for answer in ok(server.http.post(f"{path}/explain", json={"rows": case.records[:5]}))["predictions"]:
        members = answer["members"].values()
        if trained.classes:
            for label, share in answer["probabilities"].items():
                assert share == pytest.approx(sum(m["weight"] * m["probabilities"][label] for m in members))
        else:
            mean = sum(each["weight"] * each["vote"] for each in members)
            assert answer["prediction"] - answer["adjustment"] == pytest.approx(mean)
    ok(server.admin.delete(path))


def check_record(case, name):
    def recorded():
        reply = case.server.admin.get(f"{case.path}/predictions/{name}")
        return reply.status_code == 200 and reply.json()["predictions"]

    decisions = wait_for(recorded)
    check_explanations(case.first, decisions, case.rows[:10])
    assert [decision["inputs"] for decision in decisions] == case.records[:10]


def test_record(case):
    case.predict(case.rows[:10], id="kept")
    check_record(case, "kept")


@pytest.fixture(scope="module")
def restarted(site):
    for case in site.cases.values():
        case.predict(case.rows[:10], id="before-the-restart")
    site.restart()


@pytest.mark.usefixtures("restarted")
def test_restart(case):
    case.first.check(case.predict(), case.rows)
    check_record(case, "before-the-restart")
