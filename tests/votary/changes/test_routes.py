import json
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import LabelEncoder, StandardScaler

from tests.servers import ROW, people
from tests.votary.changes.helpers import (
    chance,
    create,
    live,
    model,
    ok,
    refusal,
    rollback,
    saved,
    swap,
    upload,
    vote,
)

ROWS = people(seed=100)


def data(server):
    return {"path": upload(server, ROWS.to_csv(index=False).encode()), "target": "churn"}


def test_a_swap_reports_the_scores_and_the_share_of_answers_that_changed(served):
    create(served, "scored", data=data(served))
    outcome = ok(swap(served, "scored", "b", 5))
    before, after = (
        np.where(sum(model(number).predict_proba(ROWS)[:, 1] for number in pair) > 1, "yes", "no")
        for pair in ((0, 1), (0, 5))
    )
    assert (outcome["version"], outcome["previous"], outcome["changes"]) == (2, 1, ["Replaced member b."])
    assert outcome["scores_before"]["accuracy"] == pytest.approx(np.mean(before == ROWS["churn"]))
    assert outcome["scores_after"]["accuracy"] == pytest.approx(np.mean(after == ROWS["churn"]))
    assert outcome["changed_share"] == pytest.approx(np.mean(before != after))
    assert live(served, "scored") == (2, vote(0, 5))
    assert chance(served.predict("scored", params={"version": 1})) == vote(0, 1)
    assert ok(rollback(served, "scored"))["changed_share"] == outcome["changed_share"]


def test_a_dry_run_and_a_change_that_changes_nothing_make_no_version(served, name):
    assert ok(swap(served, name, "b", 2, dry_run=True))["changes"] == ["Replaced member b."]
    assert not ok(swap(served, name, "b", 1))["changed"]
    assert not ok(served.admin.put(f"/v1/ensembles/{name}/combiner", json={"kind": "vote"}))["changed"]
    assert refusal(swap(served, name, "b", 2, dryrun=True)) == (422, "bad_request")
    assert ok(served.admin.delete(f"/v1/ensembles/{name}", params={"dry_run": True}))["changed"]
    assert live(served, name) == (1, vote(0, 1))


def test_if_match_refuses_a_change_to_another_version(served, name):
    assert ok(swap(served, name, "b", 2, headers={"If-Match": '"1"'}))["version"] == 2
    assert swap(served, name, "b", 3, headers={"If-Match": '"1"'}).status_code == 412
    assert served.admin.post(f"/v1/ensembles/{name}/rollback", headers={"If-Match": '"1"'}).status_code == 412
    assert swap(served, name, "b", 3, headers={"If-Match": "latest"}).status_code == 400
    assert live(served, name) == (2, vote(0, 2))


def test_two_operators_who_swap_different_members_at_once_both_take_effect(served, name):
    with ThreadPoolExecutor(2) as pool:
        replies = list(pool.map(lambda job: swap(served, name, *job), [("a", 2), ("b", 3)]))
    assert sorted(ok(reply)["version"] for reply in replies) == [2, 3]
    assert live(served, name) == (3, vote(2, 3))


def test_a_member_is_added_only_when_that_is_allowed_and_leaves_with_its_weight(served, name):
    assert refusal(swap(served, name, "c", 2)) == (422, "new_member")
    ok(swap(served, name, "c", 2, {"weight": "3"}, allow="new_member"))
    assert live(served, name) == (2, vote(0, 1, 2, weights=[1, 1, 3]))
    ok(swap(served, name, "d", 3, allow="new_member"))
    assert live(served, name) == (3, vote(0, 1, 2, 3, weights=[1, 1, 3, 1]))
    ok(served.admin.delete(f"/v1/ensembles/{name}/members/a"))
    assert live(served, name) == (4, vote(1, 2, 3, weights=[1, 3, 1]))
    assert refusal(served.admin.delete(f"/v1/ensembles/{name}/members/a")) == (404, "unknown_member")


def test_a_swap_keeps_the_keys_that_it_does_not_give(served, name):
    numbers, encoder = ROWS[["age", "income"]].to_numpy(), LabelEncoder().fit(ROWS["churn"])
    scaler = StandardScaler().fit(numbers)
    bare = [
        LogisticRegression(C=strength).fit(scaler.transform(numbers), encoder.transform(ROWS["churn"]))
        for strength in (1, 0.01)
    ]
    files = {"file": saved(bare[0]), "before": saved(scaler), "classes": saved(encoder)}
    ok(served.admin.put(f"/v1/ensembles/{name}/members/b", files=files, data={"columns": "age, income"}))
    ok(swap(served, name, "b", bare[1]))
    own = bare[1].predict_proba(scaler.transform([[ROW["age"], ROW["income"]]]))[0, 1]
    assert live(served, name)[1] == pytest.approx((own + vote(0).expected) / 2)
    ok(swap(served, name, "b", 2, {"columns": "", "before": "", "classes": ""}))
    assert live(served, name) == (4, vote(0, 2))


def test_changes_that_would_break_callers_need_their_guard_named(served, name):
    wider = LogisticRegression().fit(ROWS[["age", "spend"]] / 100, ROWS["churn"])
    assert refusal(swap(served, name, "b", wider)) == (422, "new_column")
    three = LogisticRegression().fit(pd.DataFrame({"age": [0, 1, 2]}), ["no", "yes", "maybe"])
    assert refusal(swap(served, name, "b", three)) == (422, "new_classes")
    assert refusal(swap(served, name, "b", three, allow="new_class")) == (422, "bad_request")
    assert ok(swap(served, name, "b", three, allow="new_classes"))["version"] == 2


def test_a_member_does_not_change_under_a_fitted_stacker_unless_that_is_allowed(served, name):
    outputs = np.column_stack([model(number).predict_proba(ROWS)[:, 1] for number in (0, 1)])
    stacker = upload(served, saved(LogisticRegression().fit(outputs, ROWS["churn"])))
    ok(served.admin.put(f"/v1/ensembles/{name}/combiner", json={"kind": "stack", "model": stacker}))
    assert refusal(swap(served, name, "b", 2)) == (422, "stale_stacker")
    assert ok(swap(served, name, "b", 2, allow="stale_stacker"))["version"] == 3


def test_rollbacks_step_further_back_and_the_history_tells_it_all(served, name):
    ok(swap(served, name, "b", 2))
    ok(swap(served, name, "b", 3))
    assert ok(rollback(served, name))["version"] == 2
    ok(swap(served, name, "b", 4))
    assert [ok(rollback(served, name))["version"] for _ in range(2)] == [2, 1]
    assert refusal(rollback(served, name)) == (409, "nothing_earlier")
    assert refusal(rollback(served, name, 9)) == (404, "unknown_version")
    ok(rollback(served, name, 3))
    assert live(served, name) == (3, vote(0, 3))
    history = ok(served.admin.get(f"/v1/ensembles/{name}/versions"))["versions"]
    assert [entry["version"] for entry in history] == [3, 1, 2, 4, 2, 3, 2, 1]
    assert [entry["route"] for entry in history[2:]] == [
        "rollback",
        "swap",
        "rollback",
        "swap",
        "swap",
        "apply",
    ]
    assert [entry["live"] for entry in history] == [True] + [False] * 7


def test_a_retired_ensemble_keeps_its_versions(served, name):
    assert ok(served.admin.delete(f"/v1/ensembles/{name}"))["version"] is None
    assert served.admin.post(f"/v1/ensembles/{name}/predict", json={"rows": [ROW]}).status_code == 404
    assert refusal(swap(served, name, "b", 2)) == (404, "unknown_ensemble")
    ok(rollback(served, name))
    assert live(served, name) == (1, vote(0, 1))


def test_the_api_takes_no_path_on_the_server(served, tmp_path):
    (tmp_path / "model.joblib").write_bytes(saved(0))
    (tmp_path / "nested.yaml").write_text("members: {a: model.joblib}")
    for file in (tmp_path / "model.joblib", tmp_path / "nested.yaml", "sha256:" + "0" * 64):
        reply = served.admin.put("/v1/ensembles/paths", json={"members": {"a": str(file)}})
        assert reply.status_code == 422
        assert "Upload" in reply.json()["error"]


def test_progress_comes_as_lines_that_end_with_the_status(served, name):
    accept = {"Accept": "application/x-ndjson"}
    *steps, last = map(json.loads, swap(served, name, "b", 2, headers=accept).iter_lines())
    assert "Storing" in [line["step"] for line in steps]
    assert (last["status"], last["body"]["version"]) == (200, 2)
    assert json.loads(swap(served, name, "c", 2, headers=accept).text)["status"] == 422


def test_an_upload_past_the_limit_or_cut_short_leaves_no_file(served):
    assert served.admin.post("/v1/files", content=bytes(3_000_000)).status_code == 413
    assert served.admin.post("/v1/files", content=iter([bytes(100_000)] * 21)).status_code == 413
    cut = b'--x\r\nContent-Disposition: form-data; name="file"; filename="m"\r\n\r\n' + b"cut short" * 9
    form = {"Content-Type": "multipart/form-data; boundary=x"}
    assert refusal(served.admin.post("/v1/files", content=cut, headers=form)) == (400, "bad_form")
    files = list(served.folder.glob(".votary/f*/*"))
    assert not [path for path in files if "partial" in path.name or b"cut short" in path.read_bytes()]
    assert ok(served.admin.post("/v1/files", files={"file": b"same"}))["file"] == upload(served, b"same")


def test_a_malformed_change_gets_a_clear_refusal(served, name):
    base = f"/v1/ensembles/{name}"
    member, part = f"{base}/members/b", lambda text: (None, text)
    for method, path, request, said in [
        ("PUT", member, {"json": {}}, "multipart"),
        ("PUT", member, {"files": {"flie": b"x"}}, 'mean "file"'),
        ("PUT", member, {"files": {"file": part("model.joblib")}}, "Upload the file"),
        ("PUT", member, {"files": {"weight": part("1,5")}}, "is a number"),
        ("PUT", member, {"files": {"weight": part("-1")}}, "weight"),
        ("PUT", member, {"files": {"columns": part("[" * 5000)}}, "is a list"),
        ("PUT", member, {"files": {"output": part("log")}}, "expm1"),
        ("PUT", member, {"files": [("before", part("x"))] * 101}, "100 fields"),
        ("PUT", member, {"content": b"x", "headers": {"Content-Type": "multipart/form-data"}}, "form"),
        ("PUT", f"{base}/combiner", {"json": {"kind": "vot"}}, "vote"),
        ("PUT", f"{base}/combiner", {"json": []}, "object"),
        ("PUT", f"{base}/combiner", {"content": b"[" * 100_000}, "JSON"),
        ("PUT", base, {"json": {}}, "members"),
        ("PUT", "/v1/ensembles/a%20b", {"json": {}}, "cannot be named"),
        ("POST", f"{base}/rollback", {"json": {"verison": 1}}, "verison"),
        ("POST", f"{base}/rollback", {"json": {"version": 0}}, "from 1 up"),
        ("POST", f"{base}/rollback", {"json": {"version": 10**30}}, "no version"),
        ("GET", "/v1/ensembles/a%00b/versions", {}, "no"),
    ]:
        reply = served.admin.request(method, path, **request)
        assert 400 <= reply.status_code < 500, (path, said)
        assert said in reply.json()["error"]
    assert live(served, name) == (1, vote(0, 1))


# The only routes that take a body, or a method other than GET, from a caller who is not the admin.
FOR_CALLERS = re.compile(r".*[/:](predict|explain|feedback|infer|invocations)|/v2/repository/index")


def test_every_changing_route_refuses_a_missing_token_and_a_mere_key(served, tmp_path):
    from fastapi.routing import iter_route_contexts

    from votary.app import create_app
    from votary.settings import Settings

    routes = [
        (method, re.sub(r"\{[^}]*\}", "x", route.path))
        for route in iter_route_contexts(create_app(Settings(state=tmp_path)).routes)
        for method in route.methods or ()
        if (method not in ("GET", "HEAD") and not FOR_CALLERS.fullmatch(route.path))
        or re.search("/versions$|/files|/experiments|/predictions", route.path)
    ]
    assert {("PUT", "/v1/ensembles/x/members/x"), ("POST", "/v1/files")} < set(routes)
    for method, path in routes:
        assert served.http.request(method, path).status_code == 401, path
        assert served.http.request(method, path, headers={"Authorization": "Bearer a-key"}).status_code == 403
