import json
from html import escape
from html.parser import HTMLParser

import numpy as np
import pytest
from sklearn import metrics
from sklearn.svm import LinearSVC

import ensembles
from ensembles.builds.builder import Builder, silent
from ensembles.compare.candidates import Validation
from ensembles.compare.comparison import compare
from ensembles.compare.comparison import report as report_of
from ensembles.compare.page import page
from ensembles.compare.recommendation import recommend
from ensembles.compare.strategies import strategies
from ensembles.definition.yaml_file import read_definition
from ensembles.members import Loading
from tests.ensembles.combiners.test_gate import experts, regional
from tests.ensembles.samples import prepared, saved, table, trio

HOSTILE = "<script>alert(1)</script>, no"


def compared(path, metric=None):
    report = compare(*Builder(Loading()).prepare(read_definition(path)), metric, lambda step: None)
    return json.loads(json.dumps(report, allow_nan=False))


def by_name(rows):
    return {row["name"]: row for row in rows}


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    """Three members and a copy of one under an awkward name."""
    path = saved(tmp_path_factory.mktemp("twins"), trio(), f'  "{HOSTILE}": linear.joblib\n')
    rows, labels = table(320, 1)
    rows.assign(y=labels).to_csv(path.with_name("fit.csv"), index=False)
    path.write_text(path.read_text() + "data: {path: fit.csv, target: y}\n")
    return path, compared(path)


def test_scores_margins_and_diversity_are_the_textbooks(twins):
    _, report = twins
    rows, labels = table(320, 1)
    votes = {name: model.predict(rows) for name, model in trio().items()}
    for name, own in votes.items():
        accuracy, found = metrics.accuracy_score(labels, own), by_name(report["members"])[name]
        assert found["score"] == pytest.approx(accuracy)
        assert found["margin"] == pytest.approx(1.96 * np.sqrt(accuracy * (1 - accuracy) / 319))
    diversity = report["diversity"]
    linear, forest, twin = map(diversity["members"].index, ("linear", "forest", HOSTILE))
    assert diversity["disagreement"][linear][forest] == np.mean(votes["linear"] != votes["forest"])
    errors = np.corrcoef(votes["linear"] != labels, votes["forest"] != labels)[0, 1]
    assert diversity["error_correlation"][linear][forest] == pytest.approx(errors)
    assert (diversity["disagreement"][linear][twin], diversity["error_correlation"][linear][twin]) == (
        0,
        pytest.approx(1),
    )
    without = ensembles.build(trio(), X=rows, y=labels).describe()["scores"]["accuracy"]
    whole = by_name(report["strategies"])["soft vote"]["score"]
    assert by_name(report["members"])[HOSTILE]["adds"] == pytest.approx(whole - without)


@pytest.mark.parametrize("name", [HOSTILE, "stack", "cascade at 1%"])
def test_a_pasted_line_builds_what_was_scored(twins, name):
    path, report = twins
    row = by_name(report["members"] + report["strategies"])[name]
    pasted = path.with_name("pasted.yaml")
    pasted.write_text(path.read_text() + row["line"])
    assert ensembles.load(pasted).describe()["scores"]["accuracy"] == pytest.approx(row["score"])


def test_given_folds_learn_from_their_own_rows_and_score_only_theirs(twins):
    fit_data, current = Builder(Loading()).prepare(read_definition(twins[0]))
    folds = [(np.arange(start), np.arange(start, start + 100)) for start in (120, 220)]
    tried = {name: options for name, options in strategies(True).items() if name in ("soft vote", "stack")}
    report = report_of(Validation.of(fit_data, "log_loss", folds), current, silent, tried)
    (rows, labels), members = table(320, 1), trio() | {"twin": trio()["linear"]}
    by_hand = [
        ensembles.build(members, "stack", X=rows.iloc[seen], y=labels.iloc[seen]).predict_proba(
            rows.iloc[unseen]
        )
        for seen, unseen in folds
    ]
    scores = {row["name"]: row["score"] for row in report["members"] + report["strategies"]}
    assert (report["rows"], len(report["strategies"])) == (200, 2)
    assert scores["stack"] == pytest.approx(metrics.log_loss(labels[120:], np.vstack(by_hand)))
    alone = members["forest"].predict_proba(rows[120:])
    assert scores["forest"] == pytest.approx(metrics.log_loss(labels[120:], alone))
    assert recommend(fit_data, "log_loss", tried=tried, folds=folds).line == report["recommendation"]["line"]


def with_steps(folder, lines, classes=("no", "yes")):
    """A definition with these steps, and its comparison of a few strategies by the default metric."""
    rows, labels = table(400, 1, classes)
    path = saved(folder, trio(classes), lines, (rows, np.exp(labels) if "output" in lines else labels))
    fit_data, current = Builder(Loading()).prepare(read_definition(path))
    few = ("soft vote", "hard vote", "mean", "stack")
    tried = {name: options for name, options in strategies(bool(classes)).items() if name in few}
    return path, report_of(Validation.of(fit_data, None), current, silent, tried)


@pytest.mark.parametrize(
    ("lines", "classes", "metric", "skipped"),
    [
        ("costs: {yes: 5, no: 1}\n", ("no", "yes"), "cost", ["hard vote"]),
        ("calibrate: true\ncoverage: 0.9\n", ("a", "b", "c"), "accuracy", ["hard vote"]),
        ("max_error: 0.27\n", ("no", "yes"), "accuracy", []),
        ("output: exp\nclip: [1.0e+20, null]\nallow: [weak_member]\n", (), "rmse", []),
    ],
)
def test_each_line_scores_what_it_builds_with_the_definitions_steps(
    lines, classes, metric, skipped, tmp_path
):
    path, report = with_steps(tmp_path, lines, classes)
    assert (report["metric"], list(report["skipped"])) == (metric, skipped)
    assert report["achieved"] == ensembles.load(path).describe().get("achieved", {})
    for row in (report["members"][0], *report["strategies"]):
        path.with_name("pasted.yaml").write_text(path.read_text() + row["line"])
        built = ensembles.load(path.with_name("pasted.yaml"))
        assert built.describe()["scores"][metric] == pytest.approx(row["score"])


def test_steps_that_no_strategy_allows_are_refused_with_their_cause(tmp_path):
    with pytest.raises(ensembles.BuildError, match=r"`coverage: 0.999` needs at least 999"):
        with_steps(tmp_path, "coverage: 0.999\n")


def test_with_given_folds_the_steps_learn_only_from_their_own_rows():
    (rows, labels), costs = table(400, 1), {"yes": 5, "no": 1}
    built = ensembles.build(trio(), X=rows, y=labels, costs=costs).built
    folds, tried = [(np.arange(100), np.arange(100, 400))], {"soft vote": built.options}
    report = report_of(Validation.of(built.fit_data, "brier", folds), built.options, silent, tried)
    earlier = ensembles.build(trio(), X=rows[:100], y=labels[:100], costs=costs).predict_proba(rows[100:])
    expected = metrics.brier_score_loss(labels[100:] == "yes", earlier[:, 1])
    assert report["strategies"][0]["score"] == pytest.approx(expected)


def test_the_page_and_the_notebook_show_what_the_steps_achieved_with_classes_as_text(tmp_path):
    path, report = with_steps(tmp_path, "calibrate: true\nmax_error: 0.2\ncoverage: 0.9\n", ("0 a", HOSTILE))
    covered = report["achieved"]["coverage"]["by_class"][HOSTILE]["covered"]
    for html in (page("it", report), ensembles.load(path)._repr_html_()):
        assert "<script" not in html
        assert f"Reliability: probability of &quot;{escape(HOSTILE)}" in html
        assert f"<td>{covered:.1%}</td>" in html
        assert f"It answers {report['achieved']['max_error']['answered']:.1%} of the rows" in html


def test_the_page_has_its_plots_and_shows_names_as_text(twins):
    tags, texts = [], []
    parser = HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), texts.append
    parser.feed(html := page(HOSTILE, twins[1]))
    assert (tags.count("svg"), "script" in tags, "http" in html) == (2, False, False)
    assert HOSTILE in texts


def test_it_says_so_when_one_member_alone_is_as_good(tmp_path):
    rows, labels, region = regional(450, 1, False)
    labels = labels + np.random.default_rng(0).normal(0, 0.3, len(labels))
    report = compared(saved(tmp_path, experts(False), data=(rows[region == 1], labels[region == 1])))
    assert report["recommendation"]["why"].startswith('Member "expert1" alone is as good')
    assert report["recommendation"]["combiner"]["weights"] == {"expert0": 0, "expert1": 1, "expert2": 0}


def test_it_recommends_a_gate_for_regional_experts(tmp_path):
    report = compared(saved(tmp_path, experts(False), data=regional(400, 1, False)[:2]), "MAE")
    assert report["recommendation"]["combiner"]["kind"] == "gate"


@pytest.mark.parametrize(
    ("metric", "oracle"),
    [
        ("balanced_accuracy", lambda y, p: metrics.balanced_accuracy_score(y, p > 0.5)),
        ("auc", metrics.roc_auc_score),
        ("log_loss", metrics.log_loss),
        ("brier", metrics.brier_score_loss),
        ("precision", lambda y, p: metrics.precision_score(y, p > 0.5)),
        ("recall", lambda y, p: metrics.recall_score(y, p > 0.5)),
        ({"cost": {"yes": 5, "no": 1}}, lambda y, p: np.mean((y != (p > 0.5)) * np.where(y, 5, 1))),
    ],
)
def test_each_metric_and_its_margin_agree_with_a_bootstrap(metric, oracle, tmp_path):
    rows, labels = table(200, 1)
    members = {"linear": trio()["linear"], "svm": prepared(LinearSVC()).fit(*table(400))}
    report = compared(saved(tmp_path, members, data=(rows, labels)), metric)
    found, truth, shares = (
        by_name(report["members"])["linear"],
        (labels == "yes").to_numpy(),
        members["linear"].predict_proba(rows)[:, 1],
    )
    assert found["score"] == pytest.approx(oracle(truth, shares))
    resamples = np.random.default_rng(0).integers(200, size=(150, 200))
    assert found["margin"] == pytest.approx(
        1.96 * np.std([oracle(truth[r], shares[r]) for r in resamples]), rel=0.2
    )
    assert "gives no probabilities" in report["skipped"]["soft vote"]


def test_it_needs_labels_and_a_metric_that_fits(tmp_path):
    with pytest.raises(ensembles.VotaryError, match="Add `data"):
        compared(saved(tmp_path, trio()))
    with pytest.raises(ensembles.VotaryError, match='"rmse" is not a metric for classifiers'):
        compared(saved(tmp_path, trio(), data=table(50, 1)), "rmse")


@pytest.mark.parametrize(
    ("metric", "cause"),
    [
        ("cost", "Costs are written"),
        ({"yes": 5, "no": 1}, "Costs are written"),
        (7, "7 is not a metric"),
        ({"cost": 5}, "one number for each"),
        ({"cost": {"yes": "much", "no": 1}}, "one number for each"),
        ({"cost": {"yes": float("nan"), "no": 1}}, "one number for each"),
        ({"cost": {"yes": 5, "nope": 1}}, '"nope" in `cost` is not a class'),
    ],
)
def test_a_mistaken_table_of_costs_is_refused_with_its_cause(twins, metric, cause):
    with pytest.raises(ensembles.VotaryError, match=cause):
        compared(twins[0], metric)
