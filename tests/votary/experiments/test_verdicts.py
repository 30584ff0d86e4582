"""A real server gives the verdicts that the simulations measure."""

import numpy as np
import pytest

from benchmarks.trials import Trial, paired
from benchmarks.verdicts import MODES
from tests.votary.experiments.conftest import disputed_and_agreed, succeeded

OTHER = {"yes": "no", "no": "yes"}


def replay(lab, version, answers, labels, units):
    """Predict rows on which the arms are right and wrong as in a simulation. Returns their labels by id."""
    kinds = disputed_and_agreed(lab, version)
    chosen = [kinds[int(control == arm)] for control, arm in answers]
    keys = [f"{lab.name}-{row}" for row in range(len(labels))]
    rows = [
        row | {"key": key, "user": f"u{unit}"}
        for (row, _), key, unit in zip(chosen, keys, units, strict=True)
    ]
    lab.predict(rows, id_column="key", unit_column="user")
    lab.report(len(rows))
    truths = [
        answer if right else OTHER[answer]
        for (_, answer), right in zip(chosen, answers[:, 0] == labels, strict=True)
    ]
    return dict(zip(keys, truths, strict=True))


def send(lab, truths, keys):
    succeeded(lab.send([{"id": key, "label": truths[key]} for key in keys]))
    return lab.report()["arms"]["b"]


@pytest.mark.slow
@pytest.mark.parametrize("labelling", ["all", "queue"])
def test_a_point_of_accuracy_takes_the_labels_that_it_does_in_a_simulation(lab, labelling):
    answers, labels = paired(np.random.default_rng(0), 12_000, 0.86, 0.87)
    expected = Trial(answers, labels, labels=labelling)
    version = lab.start(labels=labelling, margin=0)["versions"]["b"]
    truths = replay(lab, version, answers, labels, range(12_000))
    unsent, arm = list(truths), {"verdict": "undecided"}
    while arm["verdict"] == "undecided":
        keys, unsent = unsent[:300], unsent[300:]
        if labelling == "queue":
            found = succeeded(lab.server.admin.get(f"{lab.path}/queue", params={"limit": 12}))
            keys = [each["id"] for each in found["queue"]]
        arm = send(lab, truths, keys)
    expected.skip(slice(arm["observations"], None))
    simulated = expected.report().arms["b"]
    assert (arm["verdict"], arm["counted"]) == ("better", simulated.counted)
    assert arm["interval"] == pytest.approx(simulated.interval)


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_equal_arms_have_no_winner_under_busy_units_and_skipped_labels_in_any_order(lab, mode):
    random = np.random.default_rng(0)
    answers, labels = paired(random, 1000, disagreement=0.2)
    units = (1000 * random.random(4000) ** 3).astype(int)
    answers, labels = answers[units], labels[units]
    # A split's arms depend on the server's salt, so a strict alpha keeps chance from failing the test.
    fields = {"shadow": {}, "queue": {"labels": "queue"}, "split": {"mode": "split", "alpha": 1e-6}}[mode]
    truths = replay(lab, lab.start(**fields)["versions"]["b"], answers, labels, units)
    control_wins = (answers[:, 0] == labels) & (answers[:, 1] != labels)
    keys = np.array(list(truths))[~(control_wins & (random.random(4000) < 0.2))]
    for some in np.array_split(random.permutation(keys), 10):
        arm = send(lab, truths, some.tolist())
        assert not {"better", "worse"} & set(arm["first_reached"])
    assert 500 < arm["observations"] <= len(set(units))


def test_a_verdict_is_remembered_though_later_labels_for_earlier_rows_undo_it(lab):
    wins = np.append(np.zeros(20, int), np.arange(80) % 4 > 0)
    answers, version = np.column_stack([1 - wins, wins]), lab.start()["versions"]["b"]
    truths = replay(lab, version, answers, np.ones(100, int), range(100))
    first, later = (send(lab, truths, keys) for keys in (list(truths)[20:], list(truths)[:20]))
    assert (first["verdict"], later["verdict"]) == ("better", "undecided")
    assert later["first_reached"]["better"] == first["first_reached"]["better"]
