"""The keys that say how to read a member's file reach the build by every route."""

import pandas as pd
import pytest

from tests.servers import ROW, Server, people
from tests.votary.changes.helpers import live, model, ok, refusal, saved, swap, upload, vote

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("models")) as server:
        yield server


def expect(number):
    """Rows, with the probabilities that this model gives for them."""
    rows = people(20)[list(ROW)]
    answers = pd.DataFrame(model(number).predict_proba(rows), columns=["probability_no", "probability_yes"])
    return rows.join(answers).to_csv(index=False).encode()


def test_a_form_gives_expect_and_another_file_drops_it(served, name):
    def swap_with(number, answers):
        files = {"file": saved(number), "expect": ("expect.csv", expect(answers))}
        return served.admin.put(f"/v1/ensembles/{name}/members/b", files=files)

    refused = swap_with(2, answers=3)
    assert (refused.status_code, "expect" in refused.text) == (422, True)
    ok(swap_with(2, answers=2))
    arms = {"new": {"members": {"b": upload(served, saved(4))}}}
    base = f"/v1/ensembles/{name}/experiments"
    ok(served.admin.post(base, json={"name": "x", "metric": "accuracy", "arms": arms}))
    ok(served.admin.post(f"{base}/x/stop"))
    ok(swap(served, name, "b", 3))
    assert live(served, name) == (4, vote(0, 3))


def test_a_form_gives_a_position_and_types(served, name):
    ok(swap(served, name, "b", (model(2), model(3)), {"key": "1", "types": "city: text, age: int"}))
    assert live(served, name) == (2, vote(0, 3))


@pytest.mark.parametrize(
    "field",
    [
        {"types": "city"},
        {"types": "[city]"},
        {"types": "city: word"},
        {"sparse": "maybe"},
        {"rounds": "3"},
        {"missing": "0"},
    ],
)
def test_a_bad_value_names_its_key(served, name, field):
    refused = swap(served, name, "b", 2, field)
    assert refusal(refused)[0] == 422
    assert next(iter(field)) in refused.json()["error"]


def test_the_models_folder_follows_expect(folder):
    folder.file(".yaml").write_text(
        f"members:\n  a: {folder.name}-a.joblib\n  b: {{path: {folder.name}-b.joblib, expect: b.csv}}\n"
    )
    for answers, is_refused in [(2, True), (1, False)]:
        (folder.path / "b.csv").write_bytes(expect(answers))
        folder.sync()
        assert bool(folder.problem) == is_refused
    assert folder.live == (2, vote(0, 1))


def test_the_command_gives_them(served, name, tmp_path):
    (tmp_path / "pair.joblib").write_bytes(saved((model(2), model(3))))
    (tmp_path / "expect.csv").write_bytes(expect(3))
    command = ["swap", name, "b", tmp_path / "pair.joblib", "--expect", tmp_path / "expect.csv"]
    assert "expect" in served.votary(*command, "--key", 0).stderr.splitlines()[-1]
    done = served.votary(*command, "--key", 1, "--types", "city: text")
    assert done.returncode == 0, done.stderr
    assert live(served, name) == (2, vote(0, 3))
