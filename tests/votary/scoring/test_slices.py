"""Large requests and replies, in process: what is streamed, spooled, recorded and counted."""

import io
import threading
import tracemalloc
import weakref
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

import ensembles
from ensembles.result_columns import rows_of
from tests.servers import ROW, example_members, people
from votary.errors import UnavailableError
from votary.protocols import tabular
from votary.protocols.inference import InferCodec
from votary.protocols.kserve import KServeExplainCodec, KServePredictCodec
from votary.protocols.mlflow import MLflowCodec
from votary.protocols.native import ExplainCodec, PredictCodec
from votary.scoring import cuts, scorer, slices, spool
from votary.scoring.job import JobEndedError

CSV, PARQUET, ARROW = "text/csv", "application/vnd.apache.parquet", "application/vnd.apache.arrow.stream"
ROWS = people(90)[list(ROW)].assign(order=range(90)).to_dict("records")
# Only late slices have a warning, and an id that is text.
ROWS[70]["city"], ROWS[80]["order"] = "Rome", "last"


@cache
def churn(*names, **options):
    members = example_members()["churn"]
    return ensembles.build({name: members[name] for name in names or members}, **options)


@cache
def wide():
    """One input, and 200 classes."""
    x = pd.DataFrame({"x": np.random.default_rng(0).normal(size=2000)})
    return ensembles.build({"only": GaussianNB().fit(x, [f"class{i % 200}" for i in range(2000)])})


@pytest.fixture
def short_slices(monkeypatch):
    """Makes every request of several rows a large one, with slices of a few rows."""
    monkeypatch.setattr(scorer, "LARGE_ROWS", 1)
    monkeypatch.setattr(slices, "SLICE_CELLS", 100)


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def streamed(request, short_slices, monkeypatch):
    if request.param:
        stream_everything(monkeypatch)
    return request.param


def stream_everything(monkeypatch):
    monkeypatch.setattr(slices, "STREAMED_CELLS", 0)
    monkeypatch.setattr(tabular, "WRITE_CELLS", 200)
    monkeypatch.setattr(spool, "IN_MEMORY", 1000)


def infer(*binary):
    """A request for five outputs, of which these are binary."""
    names = ["predict", "predict_proba", "votes", "version", "arm"]
    return {
        "inputs": [
            {"name": name, "datatype": "BYTES", "shape": [len(ROWS)], "data": [row[name] for row in ROWS]}
            for name in ROW
        ],
        "outputs": [{"name": name, "parameters": {"binary_data": name in binary}} for name in names],
    }


REQUESTS = {
    "json": (PredictCodec, {"rows": ROWS, "id_column": "order"}, None),
    "explain": (ExplainCodec, ROWS, None),
    "csv": (PredictCodec, {"rows": ROWS, "id_column": "order"}, CSV),
    "parquet": (PredictCodec, {"rows": ROWS, "id_column": "order"}, PARQUET),
    "arrow": (PredictCodec, {"rows": ROWS, "id_column": "order"}, ARROW),
    "kserve": (KServePredictCodec, {"instances": ROWS}, None),
    "kserve explain": (KServeExplainCodec, {"instances": ROWS}, None),
    "mlflow": (MLflowCodec, {"dataframe_records": ROWS, "params": {"votes": True}}, None),
    "infer": (InferCodec, infer(), None),
    "infer mixed": (InferCodec, infer("predict_proba", "votes"), None),
    "infer binary": (InferCodec, infer("predict", "predict_proba", "votes", "version", "arm"), None),
}


def content(call):
    """What a client reads. A table's batches and row groups may be cut anywhere."""
    if call.reply.media_type == PARQUET:
        return parquet.read_table(io.BytesIO(call.content))
    return pa.ipc.open_stream(call.content).read_all() if call.reply.media_type == ARROW else call.content


def counted(harness):
    """The id, arm and prediction of each row that the listeners were given since the last call."""
    batches, harness.batches[:] = harness.batches[:], []
    return sorted(
        (key, batch.arm, label)
        for batch in batches
        for key, label in zip(batch.keys(), batch.result.labels(), strict=True)
    )


@pytest.mark.parametrize("split", [False, True], ids=["alone", "split"])
@pytest.mark.parametrize("kind", REQUESTS)
def test_a_streamed_reply_is_the_same_as_a_whole_one(start, monkeypatch, request, kind, split):
    harness, (codec, body, accept) = start(churn()), REQUESTS[kind]
    if split:
        harness.serve(churn(), b=churn("linear"))

    def ask():
        return harness.ask(body, codec, headers=accept and {"accept": accept}, id="same"), counted(harness)

    whole, whole_counted = ask()
    request.getfixturevalue("short_slices")
    stream_everything(monkeypatch)
    stream, stream_counted = ask()
    assert (whole.reply.status, whole.reply.stream, stream.reply.chunks) == (200, None, ())
    assert content(stream) == content(whole)
    assert (stream.reply.media_type, stream.reply.headers) == (whole.reply.media_type, whole.reply.headers)
    assert (len(stream_counted), stream_counted) == (len(ROWS), whole_counted)


@pytest.mark.parametrize("binary", [False, True])
def test_one_late_null_makes_floats_of_a_whole_streamed_tensor(start, short_slices, monkeypatch, binary):
    model = LogisticRegression().fit([[-1], [1]], [3, 7])
    harness = start(ensembles.build({"one": model}))
    harness.serve(ensembles.build({"one": model}), b=ensembles.build({"other": model}))
    harness.scorer._assign = lambda _, rows: ["b" if row == 99 else "control" for row in rows.positions]
    x = {"name": "x", "datatype": "FP64", "shape": [100, 1], "data": [1] * 100}
    body = {"inputs": [x], "outputs": [{"name": "votes", "parameters": {"binary_data": binary}}]}
    whole = harness.ask(body, InferCodec, id="same")
    stream_everything(monkeypatch)
    assert b'"FP64"' in whole.content
    assert harness.ask(body, InferCodec, id="same").content == whole.content


@pytest.mark.parametrize("accept", ["application/json", CSV, PARQUET, ARROW])
def test_a_short_request_with_a_long_reply_is_encoded_in_small_chunks(start, accept):
    call = start(wide()).ask([[1]] * 12_000, headers={"accept": accept})
    assert max(map(len, call.reply.stream())) < 12 * 2**20  # of 20 MB as numbers, and 70 MB as JSON
    if accept in (PARQUET, ARROW):
        assert content(call)["prediction"].value_counts().field("counts").to_pylist() == [12_000]


def test_a_reply_that_waits_to_be_read_holds_little_memory(start):
    harness = start(wide())
    harness.ask([[1]] * 2000)
    tracemalloc.start()
    try:
        call = harness.ask([[1]] * 20_000)
        harness.batches.clear()
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert held < 2**20 < 20_000 * 200 * 8 < harness.memory.spooled
    call.reply.close()
    assert harness.memory.spooled < 2 * 2000 * 200 * 8


def test_a_bad_last_row_is_an_error_and_nothing_is_counted_or_recorded(start, streamed):
    recorded = []
    harness = start(churn("linear", unknown="error"), record=recorded.extend)
    call = harness.ask([ROW] * 99 + [ROW | {"city": "Rome"}])
    assert (call.refusal, call.json["row"]) == ((422, "unknown_category"), 99)
    assert (harness.batches, recorded, harness.memory.spooled) == ([], [], 0)


def as_arrow(frame, batch_rows):
    table = pa.Table.from_pandas(frame)
    with pa.ipc.new_stream(body := io.BytesIO(), table.schema) as writer:
        writer.write_table(table, batch_rows)
    return body.getvalue()


def test_a_reply_that_waits_to_be_read_keeps_no_inputs(start, monkeypatch):
    stream_everything(monkeypatch)
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(3000, 200))).add_prefix("x")
    tree = DecisionTreeRegressor(max_depth=3).fit(x[:100], x.x0[:100])
    harness, body = start(ensembles.build({"only": tree})), as_arrow(x, 3000)
    call = harness.ask(body, headers={"content-type": ARROW})
    inputs = [weakref.ref(batch.table.values) for batch in harness.batches]
    harness.batches.clear()
    harness.wait(until=lambda: not any(values() is not None for values in inputs))
    assert len(inputs) == 1
    assert 0 < harness.memory.spooled < len(body) / 20
    assert call.predictions == tree.predict(x).tolist()


@pytest.mark.parametrize("batch_rows", [1, 7, 40, 90])
@pytest.mark.parametrize("accept", ["application/json", ARROW])
def test_the_batches_of_a_table_do_not_show_in_its_reply(start, streamed, monkeypatch, batch_rows, accept):
    monkeypatch.setattr(cuts, "SHORT_PART", 20)
    frame = pd.DataFrame(ROWS).astype({"order": str})
    frame.loc[[5, 41], "city"] = "Kyiv"
    harness, options = start(churn()), {"id": "same", "id_column": "order"}
    expected = content(harness.ask(frame.to_dict("records"), headers={"accept": accept}, **options))
    told, headers = counted(harness), {"content-type": ARROW, "accept": accept}
    assert content(harness.ask(as_arrow(frame, batch_rows), headers=headers, **options)) == expected
    assert counted(harness) == told
    if accept == ARROW:
        assert np.flatnonzero(expected["warnings"].is_valid()).tolist() == [5, 41, 70]
    else:
        assert b'Row 5, column \\"city\\": no member was trained on the category \\"Kyiv\\"' in expected
        assert b"In all, 3 rows" in expected
    frame.loc[83, "order"] = None
    refusal = harness.ask(as_arrow(frame, batch_rows), headers=headers, **options).json
    assert (refusal["row"], refusal["column"]) == (83, "order")


def test_a_row_names_all_its_unknown_categories_and_the_spool_words_each_once(start, monkeypatch):
    monkeypatch.setattr(slices, "STREAMED_CELLS", 0)
    x = pd.DataFrame({"a": ["x", "y"], "b": ["x", "y"]})
    model = make_pipeline(OneHotEncoder(handle_unknown="ignore"), DecisionTreeRegressor()).fit(x, [0, 1])
    harness = start(ensembles.build({"only": model}))
    call = harness.ask([["x", "y"], ["p", "y"], ["x", "q"], ["p", "q"]] * 1000, headers={"accept": ARROW})
    a, b = 'Unknown category "p" in "a".', 'Unknown category "q" in "b".'
    assert content(call)["warnings"].to_pylist() == [None, a, b, f"{a} {b}"] * 1000
    assert harness.memory.spooled < 4000 * 5 * 8


def test_the_spools_are_limited_and_one_reply_never_shuts_out_another(start):
    harness = start(wide(), max_spool="8MiB")
    too_large = harness.ask([[1]] * 3000)
    assert (too_large.refusal, "VOTARY_MAX_SPOOL" in too_large.json["error"]) == ((413, "too_large"), True)
    first, second, third = (harness.ask([[1]] * 2400) for _ in range(3))
    assert [first.reply.status, second.reply.status, third.refusal] == [200, 200, (503, "overloaded")]
    assert harness.ask([[1]] * 1000).reply.status == 200  # it is sent whole
    first.reply.close()
    assert harness.ask([[1]] * 2400).reply.status == 200


def test_a_large_request_is_recorded_before_it_is_answered(start, streamed):
    began, stored, recorded = threading.Event(), threading.Event(), []

    def record(batches):
        recorded.extend(batches)
        began.set()
        return stored.wait(120)

    harness = start(churn(), record=record)
    call = harness.send(ROWS)
    harness.wait(until=began.is_set)
    assert harness.ask([ROW]).reply.status == 200
    assert (call.replies, len(counted(harness))) == ([], 1)
    stored.set()
    harness.wait(call)
    assert [row for batch in recorded for _, row in batch.keys()] == list(range(len(ROWS)))  # noqa: SIM118
    assert {batch.recorded for batch in harness.batches} == {True}
    # A past decision finds its outcome, and so its label, by the time.
    assert len({batch.answered for batch in (*recorded, *harness.batches)}) == 1


def test_a_listener_that_lets_the_reply_begin_still_gets_every_row(start, short_slices, monkeypatch):
    stream_everything(monkeypatch)
    harness, read = start(churn()), threading.Event()

    def slow(batch):
        batch.begin_reply()
        read.wait(120)

    harness.scorer._listeners = [slow, *harness.scorer._listeners]
    call = harness.ask(ROWS)
    assert (len(call.json["predictions"]), harness.batches) == (len(ROWS), [])
    call.reply.close()
    read.set()
    harness.scorer.wait_for_listeners()
    assert (len(counted(harness)), len(call.replies), harness.memory.spooled) == (len(ROWS), 1, 0)


def test_a_request_that_cannot_be_recorded_is_not_answered(start, streamed):
    def record(_):
        raise UnavailableError("The database is down.")

    harness = start(churn(), record=record)
    assert harness.ask(ROWS).refusal == (503, "unavailable")
    assert (harness.batches, harness.memory.spooled) == ([], 0)


def test_the_recorder_learns_that_the_client_has_left(start, streamed):
    began, left, outcomes = threading.Event(), threading.Event(), []

    def record(batches):
        began.set()
        left.wait(120)
        try:
            return bool(list(batches))
        except JobEndedError:
            outcomes.append("ended")
            raise

    harness = start(churn(), record=record)
    call = harness.send(ROWS)
    harness.wait(until=began.is_set)
    call.job.cancel()
    left.set()
    harness.wait(until=lambda: outcomes and not harness.memory.spooled)
    assert (call.replies, harness.batches) == ([], [])


@pytest.mark.parametrize("codec", [PredictCodec, ExplainCodec])
@pytest.mark.parametrize("split", [False, True], ids=["alone", "split"])
def test_a_cancelled_request_is_cut_out_of_its_micro_batch(start, codec, split):
    harness = start(churn())
    if split:
        harness.serve(churn(), b=churn("linear"))
    parts = [ROWS[:3], ROWS[3:8], ROWS[8:9], ROWS[9:13]]
    harness.wait(*[harness.send(rows, codec, id="same") for rows in parts[::2]])
    expected = counted(harness)
    calls = [harness.send(rows, codec, id="same") for rows in parts]
    for call in calls[1::2]:
        call.job.cancel()
    harness.wait(*calls[::2])
    ages = sorted(row["age"] for batch in harness.batches for row in batch.table.to_rows())
    assert ages == sorted(row["age"] for rows in parts[::2] for row in rows)
    assert all(len(batch.outputs.table) == len(batch.table) for batch in harness.batches)
    assert counted(harness) == expected


@pytest.mark.parametrize("codec", [PredictCodec, KServePredictCodec])
def test_a_micro_batch_is_encoded_once_for_each_setting_of_votes(start, monkeypatch, codec):
    harness, encoded = start(churn()), []
    monkeypatch.setattr(
        "votary.scoring.arms.rows_of", lambda result, votes: encoded.append(votes) or rows_of(result, votes)
    )
    body = {"rows" if codec is PredictCodec else "instances": [ROW]}
    harness.wait(*[harness.send(body, codec, votes=bool(number % 2)) for number in range(50)])
    assert (harness.batch_sizes, encoded) == ([50], [False, True])


def test_the_spool_holds_no_copy_of_trees_that_run_as_one(start, short_slices, monkeypatch):
    stream_everything(monkeypatch)
    x = pd.DataFrame({"x": np.arange(200.0)})
    trees = {f"t{seed}": DecisionTreeRegressor().fit(x, np.sin(x.x + seed)) for seed in range(8)}
    harness = start(ensembles.build(trees))
    assert len(harness.ask([[1.0]] * 8, id="named").predictions) == 8
    assert harness.batches[0].outputs._fused
    assert harness.memory.spooled < 10_000
