"""The steps as a definition writes them: what is refused, and what is kept in nested members and bundles."""

import numpy as np
import pytest
from sklearn.ensemble import AdaBoostClassifier, RandomForestClassifier, VotingClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC

import ensembles
from ensembles.result_columns import rows_of
from tests.ensembles.decisions.helpers import NUMBERS, THREE, TWO, built, refusal
from tests.ensembles.samples import prepared, saved, table, trio

ROWS = table(100, 2)[0]
HARD, COSTS = {"voting": "hard"}, {"no": 1, "yes": 3}


@pytest.mark.parametrize(
    ("classes", "combiner", "keys", "words"),
    [
        (TWO, HARD, {"calibrate": True}, "`calibrate` needs probabilities, and a hard vote"),
        (TWO, HARD, {"coverage": 0.9}, "`coverage` needs probabilities"),
        (TWO, {"voting": "confidence"}, {"costs": COSTS}, "`costs` needs probabilities"),
        (TWO, None, {"costs": COSTS, "threshold": {"yes": 0.3}}, "`threshold` and `costs` would each decide"),
        (TWO, None, {"costs": COSTS, "max_error": 0.1}, "`costs` and `max_error` would each decide"),
        (TWO, {"min_share": 0.6}, {"max_error": 0.1}, "`max_error` and `min_share` would each decide"),
        (TWO, {"min_share": 0.6}, {"threshold": {"yes": 0.3}}, "`threshold` and `min_share` would each"),
        (TWO, None, {"costs": COSTS, "calibrate": False}, "Leave out `calibrate: false`"),
        (TWO, None, {"costs": {"no": 1, "yess": 2}}, 'in `costs` is not a class. Did you mean "yes"'),
        (TWO, None, {"costs": {"yes": 2}}, "`costs` needs one number for each of"),
        (TWO, None, {"costs": {"no": 0, "yes": 0}}, "not all 0"),
        (TWO, None, {"clip": [0, 1]}, "`clip` is for regressors"),
        (TWO, None, {"output": "exp"}, "`output` is for regressors"),
        (TWO, None, {"coverage": 90}, "In `coverage`, it must be less than 1"),
        (TWO, None, {"calibrate": "platt"}, "must be `true`, `false` or `isotonic`"),
        (
            TWO,
            None,
            {"coverage": 0.995},
            "`coverage: 0.995` needs at least 199 labelled rows, and `data` has 99",
        ),
        (
            THREE,
            None,
            {"coverage": {"level": 0.98, "by_class": True}},
            "at least 49 labelled rows of each class",
        ),
        (NUMBERS, None, {"calibrate": True}, "`calibrate` is for classifiers"),
        (NUMBERS, None, {"max_error": 0.1}, "use `coverage`"),
        (NUMBERS, None, {"coverage": {"level": 0.9, "by_class": True}}, "`by_class` is for classifiers"),
        (NUMBERS, None, {"clip": [5, 1]}, "the lower bound and then the upper"),
        (NUMBERS, None, {"clip": [5]}, "as in [0, 100] or [0, null]"),
        (NUMBERS, None, {"clip": [50, None], "coverage": 0.9}, "cannot be met within `clip`"),
    ],
)
def test_a_promise_that_would_not_hold_is_refused(classes, combiner, keys, words):
    assert words in str(refusal(classes, combiner, 99, **keys))


def test_the_fewest_rows_that_a_level_needs_are_enough():
    assert built(rows=99, coverage=0.99).describe()["coverage"] == 0.99
    assert refusal(rows=98, coverage=0.99).code == "too_few_rows"


@pytest.mark.parametrize(
    "steps", [{"calibrate": True}, {"costs": COSTS}, {"coverage": 0.9}, {"max_error": 0.1}]
)
@pytest.mark.slow
def test_a_learned_step_needs_labels_that_no_member_has_seen(steps):
    X, y = table(400, 0)
    for data in ({}, {"X": X}):
        with pytest.raises(
            ensembles.BuildError, match=f"`{next(iter(steps))}` is learned from labelled rows"
        ):
            ensembles.build(trio(), **data, **steps)
    with pytest.raises(ensembles.VotaryError, match="leaked_data"):
        ensembles.build({"near": prepared(KNeighborsClassifier(3)).fit(X, y)}, X=X, y=y, **steps)


def test_calibration_needs_both_classes():
    X, y = table(100, 1)
    with pytest.raises(ensembles.BuildError, match='1 labelled row of each class, and `data` has 0 of "no"'):
        ensembles.build(trio(), X=X[y == "yes"], y=y[y == "yes"], calibrate=True)


def test_a_meta_learner_without_probabilities_is_not_calibrated():
    X, y = table(200, 3)
    model = LinearSVC().fit(np.column_stack([m.predict_proba(X)[:, 1] for m in trio().values()]), y)
    assert "the combiner's model gives none" in str(
        refusal(TWO, {"kind": "stack", "model": model}, calibrate=True)
    )


@pytest.mark.slow
def test_a_fitted_ensemble_is_calibrated_if_it_has_probabilities(tmp_path):
    def opened(model):
        saved(tmp_path, {"whole": prepared(model).fit(*table(300))}, data=table(300, 1))
        (tmp_path / "it.yaml").write_text(
            "from: whole.joblib\ndata: {path: fit.csv, target: y}\ncalibrate: true"
        )
        return ensembles.load(tmp_path / "it.yaml")

    report = opened(AdaBoostClassifier(n_estimators=10, random_state=0)).describe()["achieved"]["calibrate"]
    assert report["after"]["log_loss"] < report["before"]["log_loss"]
    with pytest.raises(ensembles.BuildError, match="hard vote"):
        opened(VotingClassifier([("forest", RandomForestClassifier(2, max_depth=2, random_state=0))]))


@pytest.mark.slow
def test_a_nested_member_keeps_its_steps_unless_they_add_to_the_answer():
    inner = built(costs=COSTS)
    outer = ensembles.build({"inner": inner})
    np.testing.assert_array_equal(outer.predict_proba(ROWS), inner.predict_proba(ROWS))
    assert outer.predict(ROWS).tolist() == inner.predict(ROWS).tolist()
    for key, value in (("coverage", 0.9), ("max_error", 0.1)):
        with pytest.raises(ensembles.BuildError, match=f"Move `{key}` to the outermost one"):
            ensembles.build({"inner": built(**{key: value})})


@pytest.mark.parametrize(
    ("classes", "lines", "keys"),
    [
        (TWO, "costs: {no: 1, yes: 3}\ncoverage: 0.9", {"costs": COSTS, "coverage": 0.9}),
        ((False, True), "costs: {false: 1, true: 3}", {"costs": {False: 1, True: 3}}),
        ((0, 1), "costs: {0: 1, 1: 3}", {"costs": {np.int64(0): np.float32(1), 1: np.int64(3)}}),
        (THREE, "calibrate: isotonic\nmax_error: 0.3", {"calibrate": "isotonic", "max_error": 0.3}),
        (NUMBERS, "clip: [0, null]\ncoverage: {level: 0.8}", {"clip": (0, None), "coverage": {"level": 0.8}}),
    ],
)
@pytest.mark.slow
def test_a_definition_and_its_bundles_answer_as_the_build_in_python(tmp_path, classes, lines, keys):
    def answers(ensemble):
        return rows_of(ensemble._result(ROWS))

    loaded = ensembles.load(saved(tmp_path, trio(classes), lines, table(1000, 1, classes)))
    in_python = built(classes, **keys)
    assert loaded.describe()["scores"] == pytest.approx(in_python.describe()["scores"])
    for ensemble, data in ((loaded, False), (in_python, True)):
        ensemble.save(tmp_path / "it.votary", data=data)
        again = ensembles.load(tmp_path / "it.votary")
        assert answers(again) == answers(ensemble)
        assert again.describe()["achieved"].keys() == ensemble.describe()["achieved"].keys()
