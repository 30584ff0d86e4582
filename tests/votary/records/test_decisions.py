from contextlib import closing
from functools import partial

import pytest
import sqlalchemy as sa

from tests.servers import ROW
from tests.votary.experiments.conftest import Lab, succeeded, traffic
from votary.experiments.lifecycle import feedback_claims
from votary.records.decisions import DAY
from votary.records.retention import delete_expired
from votary.settings import read_settings
from votary.store import Store
from votary.store.record_tables import decision_chunks, decision_keys


def look_up(lab, name, **params):
    return lab.server.admin.get(f"{lab.base}/predictions/{name}", params=params)


@pytest.mark.parametrize("ensemble", ["churn", "spend"])
def test_a_past_decision_comes_back_with_its_inputs_and_its_explanation(recording, ensemble):
    lab, rows = Lab(recording, ensemble), [ROW, {"age": None, "income": 1.5, "city": "Åre"}]
    lab.predict(rows, id="2026/17", unit="ada")
    explained = succeeded(recording.http.post(f"{lab.base}/explain", json={"rows": rows}))["predictions"]
    found = succeeded(look_up(lab, "2026/17"))["predictions"]
    assert [(each["row"], each["unit"], each["version"], each["inputs"]) for each in found] == [
        (place, "ada", 1, row) for place, row in enumerate(rows)
    ]
    assert [{key: each[key] for key in explained[0]} for each in found] == explained


def test_rows_of_a_large_request_are_found_by_their_own_ids_or_in_pages(lab):
    rows, _ = traffic(5000, seed=21)
    lab.predict(rows, id_column="key")
    (found,) = succeeded(look_up(lab, "21-4321"))["predictions"]
    assert found["inputs"] == {name: rows[4321][name] for name in ROW}
    lab.predict(rows, id="whole")
    page = succeeded(look_up(lab, "whole", offset=2040, limit=20))
    assert ([each["row"] for each in page["predictions"]], page["more"]) == (list(range(2040, 2060)), True)
    assert look_up(lab, "21-5000").json()["code"] == "unknown_prediction"


def test_a_decision_in_a_split_names_its_arm(lab):
    lab.start(mode="split")
    served = lab.predict([ROW] * 40, id="split")
    found = sorted(succeeded(look_up(lab, "split"))["predictions"], key=lambda each: each["row"])
    assert [{key: each[key] for key in served[0]} for each in found] == served
    assert {each["experiment"] for each in found} == {lab.name}


def test_without_record_no_input_is_kept(server):
    server.predict(id="forgotten")
    assert "--record" in look_up(Lab(server), "forgotten").json()["error"]


def test_a_decision_keeps_its_version_until_it_expires(recording):
    lab, admin = Lab(recording, "audited"), recording.admin
    answered = lab.predict([ROW], id="old")[0]
    succeeded(look_up(lab, "old"))

    def change_twice(weight):
        for forest in (weight, weight + 1):
            succeeded(
                admin.put(
                    f"{lab.base}/combiner", json={"kind": "vote", "weights": {"linear": 1, "forest": forest}}
                )
            )
        return succeeded(admin.get(f"{lab.base}/versions"))["versions"][-1]["kept"]

    assert change_twice(2)
    assert succeeded(look_up(lab, "old"))["predictions"][0].items() >= answered.items()

    settings = read_settings(folder=recording.folder)
    with closing(Store(settings)) as store:
        with store.writing() as db:
            column = decision_chunks.c
            db.execute(
                decision_chunks.update()
                .where(column.ensemble == "audited")
                .values(expires=column.expires - DAY)
            )
        assert look_up(lab, "old").status_code == 404
        delete_expired(store, settings, partial(feedback_claims, store))
        with store.reading() as db:
            assert set(db.scalars(sa.select(decision_keys.c.chunk))) == set(db.scalars(sa.select(column.id)))
    assert not change_twice(4)
