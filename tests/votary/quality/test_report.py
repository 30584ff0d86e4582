"""Quality in process. test_route.py has real servers, on each database."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.svm import LinearSVC

import ensembles
from ensembles.errors import VotaryError
from tests.servers import ROW, example_members, fitted, people, wait_for
from tests.votary.quality.oracle import assert_scores
from tests.votary.records.outcomes.shop import CASCADE, DAY, Shop, build, built
from votary.errors import UnavailableError
from votary.quality.gauges import QualityGauges
from votary.records.feedback import Feedback
from votary.records.keys import row_keys
from votary.records.outcomes import writer
from votary.registry import Serving
from votary.settings import Settings
from votary.store import Store

ROWS = people(900, seed=1)
X = ROWS[list(ROW)]


@pytest.fixture
def labelled(tmp_path):
    """Makes a shop that has answered and labelled all of `rows`."""
    store = Store(Settings(state=tmp_path))

    def make(ensemble, target="churn", rows=ROWS, labels=None):
        shop = Shop(store, ensemble)
        shop.predict(rows)
        shop.label(rows[target] if labels is None else labels)
        return shop

    yield make
    store.close()


def three_classes(seed):
    rows = people(900, seed)
    return rows.assign(
        tier=pd.cut(rows.spend, [-np.inf, 90, 120, np.inf], labels=["a", "b", "c"]).astype(str)
    )


@pytest.mark.parametrize("name", ["churn", "spend"])
def test_every_group_and_member_has_scikit_learns_scores(labelled, name):
    shop = labelled(ensemble := built(name, segments="city"), name, ROWS[:300])
    shop.predict(ROWS[300:600], days=2)
    shop.serve(ensemble)
    shop.predict(ROWS[600:], days=4)
    rows = ROWS.assign(part=ROWS.index // 300)[ROWS.index % 5 > 0]
    shop.label(rows[name])
    rows = pd.concat([ROWS[:300].assign(part=0), rows[rows.part > 0]])
    quality = shop.quality()
    assert (quality.rows, quality.labelled_share, quality.warnings) == (900, len(rows) / 900, [])
    assert quality.on_data == quality.versions[0].on_data == ensemble.describe()["scores"]
    groups = [
        (quality, rows),
        *zip(quality.versions, (rows[rows.part < 2], rows[rows.part == 2]), strict=True),
        *zip(quality.periods, (rows[rows.part == part] for part in (2, 1, 0)), strict=True),
        *((segment, rows[rows.city == segment.value]) for segment in quality.segments),
    ]
    assert [segment.value for segment in quality.segments] == ["Lima", "Oslo", "Pune"]
    for group, own in groups:
        assert_scores(group, ensemble, own, name)
    for group, own in groups[::3]:
        for member, model in example_members()[name].items():
            assert_scores(group.members[member], model, own, name)
    assert quality.members["forest"].on_data == ensemble.describe()["members"]["forest"]["scores"]


def test_versions_with_other_classes_are_scored_among_all_of_them(labelled):
    train, rows = three_classes(0), three_classes(1)
    models = [
        fitted(LogisticRegression()).fit(own[list(ROW)], own.tier)
        for own in (train, train[train.tier != "a"])
    ]
    shop = labelled(ensembles.build({"only": models[0]}), "tier", rows)
    assert_scores(shop.quality(), models[0], rows, "tier")
    shop.serve(ensembles.build({"only": models[1]}))
    later = rows[rows.tier != "a"].add_prefix("later ", axis=0)
    shop.predict(later)
    shop.label(later.tier)
    first, second = shop.quality().versions
    assert_scores(first, models[0], rows, "tier")
    assert second.scores["accuracy"] == pytest.approx(models[1].score(later[list(ROW)], later.tier))

    shop.serve(built("spend"))
    assert "rows are left out, since their versions predict a class" in shop.quality().warnings[0]


def test_a_late_label_counts_though_the_live_version_lacks_its_class(labelled):
    train, rows = three_classes(0), three_classes(1)
    model = fitted(LogisticRegression()).fit(train[list(ROW)], train.tier)
    shop = labelled(ensembles.build({"only": model}), labels={"none": "a"}, rows=rows)
    shop.serve(built())
    feedback = Feedback(
        ["no", "yes"], trusted=True, other_classes=lambda: shop.intake.recorded_classes("shop")
    )
    feedback.add({"id": [*rows.index, "typo"], "label": [*rows.tier, "d"]})
    shop.intake.save("shop", feedback)
    assert (feedback.receipt.matched, [each.id for each in feedback.receipt.refused]) == (len(rows), ["typo"])
    assert shop.quality().scores["accuracy"] == pytest.approx(model.score(rows[list(ROW)], rows.tier))


@pytest.mark.parametrize(
    ("before", "after"), [((0, 1), ("0", "1")), (("no", "yes"), ("NO", "YES")), ((False, True), (0, 1))]
)
def test_a_late_label_counts_though_the_live_version_spells_its_class_otherwise(labelled, before, after):
    def spelled(churn, classes):
        return (churn == "yes").map(dict(enumerate(classes)).get)

    train = people()
    old, new = (
        fitted(LogisticRegression()).fit(train[list(ROW)], spelled(train.churn, classes))
        for classes in (before, after)
    )
    shop = labelled(ensembles.build({"only": old}), labels=spelled(ROWS.churn[:300], before))
    shop.serve(ensembles.build({"only": new}))
    shop.label(spelled(ROWS.churn[300:], after))
    assert_scores(shop.quality(), old, ROWS.assign(churn=spelled(ROWS.churn, before)), "churn")


def test_classes_that_one_version_tells_apart_by_case_stay_apart(labelled):
    train, rows = (three_classes(seed).replace({"tier": {"b": "A"}}) for seed in (0, 1))
    old, new = (
        fitted(LogisticRegression()).fit(own[list(ROW)], own.tier)
        for own in (train, train[train.tier != "A"])
    )
    shop = labelled(ensembles.build({"only": old}), "tier", rows)
    shop.serve(ensembles.build({"only": new}))
    assert_scores(shop.quality(), old, rows, "tier")


def test_an_outage_while_reading_other_classes_refuses_no_item():
    def other_classes():
        raise UnavailableError("The database is away.", code="store_unavailable")

    with pytest.raises(UnavailableError):
        Feedback(["no", "yes"], trusted=True, other_classes=other_classes).add({"id": [1], "label": ["a"]})


def test_weeks_begin_on_monday(labelled):
    shop = labelled(built())
    shop.predict(ROWS.add_prefix("earlier ", axis=0), days=7)
    periods = shop.quality(every=7 * DAY).periods
    assert [(f"{each.start:%u %H:%M}", each.rows) for each in periods] == [("1 00:00", 900)] * 2


def test_labels_that_favour_a_segment_are_warned_of(labelled):
    shop = labelled(build(segments=["city", "age"]), labels=ROWS.churn[ROWS.index % 4 == 0])
    assert shop.quality().warnings == shop.quality(by="age").warnings == []
    shop.label(ROWS.churn[ROWS.city == "Oslo"])
    assert any('"city" is "Oslo", 100% have a label' in each for each in shop.quality().warnings)


def test_scores_without_a_queues_hard_rows_are_warned_of(labelled):
    shop = labelled(built())
    shop.outcomes.mark_queued("shop", row_keys(["3", "4"], [0, 0]))
    assert shop.quality().warnings[0].startswith("2 rows that a label queue picked are left out")


def test_a_member_is_scored_on_the_rows_that_it_ran_for(labelled):
    quality = labelled(ensemble := build(combiner=CASCADE)).quality()
    answers = ensemble.explain(X)
    ran = {name: [name in answer["votes"] for answer in answers] for name in ensemble.names}
    assert min(map(sum, ran.values())) < len(ROWS)
    for name, member in quality.members.items():
        assert member.rows == sum(ran[name])
        assert_scores(member, example_members()["churn"][name], ROWS[ran[name]], "churn")


def test_a_member_without_probabilities_is_ranked_by_its_decision_scores(labelled):
    members = example_members()["churn"] | {"svm": (svm := fitted(LinearSVC(dual=False)))}
    ensemble = build(combiner={"kind": "vote", "voting": "hard", "min_share": 0.75}, members=members)
    quality = labelled(ensemble).quality()
    assert quality.scores["accuracy"] == pytest.approx((ensemble.predict(X) == ROWS.churn).mean())
    scores = quality.members["svm"].scores
    assert scores["auc"] == pytest.approx(roc_auc_score(ROWS.churn, svm.decision_function(X)))
    assert scores["log_loss"] is scores["brier"] is None


def test_a_threshold_says_whose_recall_is_meant_and_costs_add_a_metric(labelled):
    shop = labelled(ensemble := build(threshold={"no": 0.7}))
    assert shop.quality().scores["recall"] == pytest.approx(
        (ensemble.predict(X)[ROWS.churn == "no"] == "no").mean()
    )
    shop.serve(build(costs={"yes": 5, "no": 1}))
    costs = (ensemble.predict(X) != ROWS.churn) * ROWS.churn.map({"yes": 5, "no": 1})
    quality = shop.quality()
    assert quality.scores["cost"] == pytest.approx(costs.mean())
    # On `data`, the first version's recall was that of the other class.
    for scored in (quality.versions[0], quality.versions[0].members["forest"]):
        assert "accuracy" in scored.on_data
        assert not {"recall", "precision", "average_precision"} & set(scored.on_data)


def test_the_whole_has_no_promise_on_which_its_versions_differ(labelled):
    shop = labelled(build(coverage=0.8, max_error=0.1))
    shop.serve(build(coverage=0.95, max_error=0.1))
    assert shop.quality().promised == {"error": 0.1}
    assert shop.quality().versions[0].promised == {"coverage": 0.8, "error": 0.1}


def test_promises_are_measured(labelled):
    quality = labelled(ensemble := build(coverage=0.95, max_error=0.1)).quality()
    answers = pd.DataFrame(ensemble.explain(X)).assign(truth=ROWS.churn)
    covered, given = (
        answers.apply(lambda row: row.truth in row["set"], axis=1),
        answers.dropna(subset="prediction"),
    )
    expected = {
        "coverage": covered.mean(),
        "mean_size": answers["set"].map(len).mean(),
        "answered": len(given) / len(ROWS),
        "error": (given.prediction != given.truth).mean(),
    }
    assert {name: quality.scores[name] for name in expected} == pytest.approx(expected)
    assert quality.coverage_by_class == pytest.approx(covered.groupby(ROWS.churn).mean().to_dict())
    assert quality.promised == {"coverage": 0.95, "error": 0.1}
    assert expected.keys() <= quality.on_data.keys()
    assert quality.versions[0].fallen == []


def test_members_on_a_log_scale_are_scored_on_the_answers(labelled):
    train = people()
    member = fitted(Ridge(), "spend").fit(train[list(ROW)], np.log(train.spend + 50))
    data, truth = people(seed=2), ROWS.spend + 50
    ensemble = ensembles.build(
        {"log": member}, X=data[list(ROW)], y=data.spend + 50, output="exp", coverage=0.9
    )
    quality = labelled(ensemble, labels=truth).quality()
    assert quality.members["log"].scores["mae"] == pytest.approx(
        (np.exp(member.predict(X)) - truth).abs().mean()
    )
    low, high = np.array([answer["interval"] for answer in ensemble.explain(X)]).T
    assert quality.scores["coverage"] == pytest.approx(truth.between(low, high).mean())
    assert quality.scores["mean_width"] == pytest.approx((high - low).mean())


def test_a_members_scores_are_unclipped_as_on_data(labelled):
    ensemble = ensembles.build(
        example_members()["spend"], X=X, y=ROWS.spend, clip=[ROWS.spend.median(), None]
    )
    for member in labelled(ensemble, labels=ROWS.spend).quality().members.values():
        assert member.scores["mae"] == pytest.approx(member.on_data["mae"])


def test_a_real_fall_is_named_with_a_broken_promise(labelled):
    labels = ROWS.churn.where(ROWS.index % 3 > 0, "no")
    quality = labelled(build(coverage=0.95), labels=labels).quality()
    assert {"accuracy", "coverage"} <= set(quality.versions[0].fallen)
    assert "does worse than on `data`" in quality.warnings[0]


@pytest.mark.parametrize(
    ("name", "chosen"),
    [("churn", "churn == 'yes'"), ("churn", "churn == 'no' or age % 4 == 0"), ("spend", "spend > 110")],
)
def test_labels_that_favour_some_outcomes_are_warned_of_and_show_no_fall(labelled, name, chosen):
    quality = labelled(built(name), labels=ROWS.query(chosen)[name]).quality()
    assert quality.unlike
    assert ["unlike the rest" in each for each in quality.warnings] == [True]


def test_balanced_accuracy_has_not_fallen_where_a_class_has_no_label(labelled):
    quality = labelled(built(), labels=pd.Series("yes", ROWS.index)).quality()
    assert quality.versions[0].fallen == ["accuracy"]


def test_a_new_version_that_has_no_labels_yet_hides_no_fall(labelled):
    shop = labelled(built(), labels=ROWS.churn.where(ROWS.index % 3 > 0, "no"))
    shop.serve(built(combiner="stack"))
    shop.predict(ROWS.add_prefix("later ", axis=0))
    quality = shop.quality()
    assert not quality.unlike
    assert "accuracy" in quality.versions[0].fallen


def test_the_gauges_are_the_live_versions_once_it_has_labels(labelled):
    def gauged(live):
        gauges = QualityGauges(shop.outcomes, SimpleNamespace(serving={"shop": Serving(live)}))
        return wait_for(gauges.read)["quality_version", "shop"]

    shop = labelled(built())
    first = shop.live
    shop.serve(built())
    assert gauged(shop.live) == 1
    shop.predict(later := ROWS[:100].add_prefix("later ", axis=0))
    shop.label(later.churn)
    assert gauged(shop.live) == 2
    assert gauged(first) == 1  # as after a rollback, or while version 2 is a canary


def test_segments_keep_missing_unknown_and_surplus_values_apart(labelled, monkeypatch):
    monkeypatch.setattr(writer, "MAX_VALUES", 4)
    rows = ROWS[:6].assign(
        city=[None, "Aix", "Bergen", "Oslo", "Oslo", "Cork"], age=[30, 30, 41.5, 41.5, 30, None]
    )
    shop = labelled(build(segments=["City", "age"]), rows=rows)
    found = [(each.value, each.other, each.rows) for each in shop.quality().segments]
    assert len(found) == 4
    assert found[-3:] == [("Oslo", False, 2), (None, False, 1), (None, True, 2)]
    assert [(each.value, each.rows) for each in shop.quality(by="age").segments] == [
        ("30", 3),
        ("41.5", 2),
        (None, 1),
    ]
    with pytest.raises(VotaryError, match=r'"income" has not been recorded\. Use one of "city", "age"'):
        shop.quality(by="income")


@pytest.mark.parametrize(
    ("column", "cells", "values"),
    [
        ("age", [-0.1, float(np.float32(-0.1)), 0.25, 7.0], ["-0.1", "0.25", "7"]),
        (
            "city",
            ["2026-01-02", "2026-01-02 00:00:00", "2026-01-02T00:00:00.000", "2026-01-02 00:00:01"],
            ["2026-01-02", "2026-01-02 00:00:01"],
        ),
    ],
)
def test_a_segment_is_one_in_every_request_format(labelled, column, cells, values):
    shop = labelled(build(segments=column), rows=ROWS[:4].assign(**{column: cells}))
    assert [each.value for each in shop.quality().segments] == values


def test_rows_without_labels_are_counted_and_have_no_scores(labelled):
    shop = labelled(built(), labels={"other": "no"})
    quality = shop.quality()
    assert (quality.rows, quality.labelled, quality.members["boost"].rows) == (900, 0, 900)
    assert set(quality.scores.values()) == set(quality.intervals.values()) == {None}
