import inspect
import json
import sqlite3
import tracemalloc
from contextlib import closing, suppress
from dataclasses import make_dataclass, replace

import numpy as np
import pytest

from benchmarks.workload import Workload
from ensembles import stored
from ensembles.audit import audit_answer, read_audited
from ensembles.audit.description import audit_description
from ensembles.audit.kinds import CHECKS, PLAIN
from ensembles.combiners.combiner import Combiner
from ensembles.compare.achieved import reliability_table
from ensembles.compare.page import steps_achieved
from ensembles.data.schema import Input
from ensembles.engine.bounds import Budget
from ensembles.engine.steps.compose import Chain, Union
from ensembles.engine.token_patterns import audit_pattern
from ensembles.errors import BuildError
from ensembles.files import Files
from ensembles.flaws import Flaw
from ensembles.members import Loading, Member
from tests.ensembles.audit.corpus import loading_of
from tests.ensembles.audit.files import audit_version, audited, changed, places, read_whole, written
from tests.ensembles.builds.versions import Versions
from tests.votary.store.test_released import unpack


def stored_kinds():
    return {cls for cls in stored._NAMES if cls.__module__.startswith("ensembles.")}


@pytest.fixture(scope="module")
def values(folder):
    return {path.stem: stored.read(path) for path in sorted(folder.glob("*.stored"))}


def altered(values, field, change):
    """The first of the values that has this field, such as "Trees.width", with that field changed."""
    for value in values.values():
        for path, (cls, name), found in places(value):
            if f"{cls.__name__}.{name}" == field and path[-1] == name and found is not None:
                return changed(value, path, change if callable(change) else lambda _: change)
    raise AssertionError(f"The corpus has no {field}.")


def refusal(read, given):
    with pytest.raises(BuildError) as caught:
        read(given)
    assert caught.value.code == "bad_bundle"
    return str(caught.value)


def test_every_stored_kind_has_an_audit():
    def has_audit(cls):
        own = getattr(cls, "audit", Combiner.audit) is not Combiner.audit and not inspect.isabstract(cls)
        return own or cls in CHECKS or cls in PLAIN

    assert [cls for cls in stored_kinds() if not has_audit(cls)] == []


def test_the_corpus_passes_and_holds_every_stored_kind(folder, values):
    """Add a new kind to the corpus, so that it is fuzzed."""
    found = {type(read_whole(path)) for path in folder.glob("*.stored")}
    found |= {type(part) for value in values.values() for _, _, part in places(value)}
    assert stored_kinds() - found == set()


def test_the_versions_of_an_earlier_release_pass(tmp_path):
    state = unpack("0.1.0", tmp_path)
    with closing(sqlite3.connect(state / "votary.db")) as db:
        manifests = [json.loads(text) for (text,) in db.execute("select manifest from versions")]
    assert len(manifests) > 5
    for manifest in manifests:
        audit_version(manifest, Loading(Files(state / "files")))


@pytest.mark.slow
@pytest.mark.needs("tables")
@pytest.mark.parametrize("name", ["adult", "housing", "letter", "pendigits", "sms"])
def test_a_workload_passes(name, workloads, tmp_path):
    versions = Versions(tmp_path / "files")
    versions.apply(Workload(workloads / name).write_definition(tmp_path / "it.yaml", data=False))
    audit_version(versions.live, versions.loading)


def first(value):
    def change(array):
        array = array.copy()
        array.flat[0] = value
        return array

    return change


def doubled(steps, times=40):
    return (*steps, *[Union((Chain(()), Chain(())))] * times)


def nested(steps):
    for _ in range(70):
        steps = (Chain(steps),)
    return steps


FLAWS = [
    ("Trees.features", lambda features: np.sort(features), "the nodes form no trees"),
    ("Trees.leaves", first(10**6), "a leaf has no values"),
    ("Trees.columns", lambda columns: columns.astype(np.int64), "`Trees.columns` holds a value of the wrong"),
    ("Trees.cuts", lambda cuts: cuts.astype(">f8"), "`Trees.cuts` holds a value of the wrong type"),
    ("Trees.width", lambda width: width + 1, "a tree takes"),
    ("Trees.width", 2**64, "too large"),
    ("Trees.missing_right", lambda flags: np.full(len(flags), 2, np.uint8).view(bool), "other than 0 and 1"),
    ("Network.weights", lambda weights: (weights[0][:-1], *weights[1:]), "a layer's weights"),
    ("Network.activations", ("eval",), "unknown activation"),
    ("Function.name", "load", 'the function "load"'),
    ("Function.dtype", "U999999999", "other than float32 and float64"),
    ("Products.terms", first(3), "the terms of products are out of range"),
    ("Columnwise.plan", first(99), "the sources of columns are out of range"),
    ("Columnwise.table", lambda table: table[:-1], "the plan of a step on columns is malformed"),
    ("SparseSelect.places", lambda places: np.minimum(places, 0), "a selector's places are out of order"),
    ("SparsePoints.points", first(10**6), "the rows of sparse points are out of range"),
    ("Neighbours.classes", 10**9, "far more memory"),
    ("SearchOrder.order", first(-1), "the places of k-NN's points are out of range"),
    ("SearchOrder.order", lambda order: order[:-1], "the places of k-NN's points have the wrong shape"),
    ("SearchOrder.spans", first(10**6), "the nodes of k-NN are out of range"),
    ("SearchOrder.spans", np.zeros_like, "the leaves of k-NN do not hold its points"),
    ("SearchOrder.corners", lambda corners: corners[:, :-1], "the boxes of k-NN have the wrong shape"),
    ("KernelSvm.counts", first(0), "do not add up"),
    ("TermCounts.pattern", r"(\w+)+!", "could take very long"),
    ("TermCounts.lengths", (1, 10**6), "an n-gram's length"),
    ("TermCounts.letters", np.zeros_like, "repeats a term"),
    ("ExpandOneHot.starts", lambda starts: np.arange(len(starts)), "a column of codes"),
    ("Program.steps", doubled, "far more memory"),
    ("Program.steps", nested, "nested more than 128 deep"),
    ("Program.steps", (Input("x"),), "`Program.steps` holds a value of the wrong type"),
    ("CompiledMember.classes", lambda classes: classes[:-1], "do not fit its classes"),
    ("NativeMember.why", None, "misstates whether it is compiled"),
    ("Nested.why", None, "misstates whether it is compiled"),
    ("NativeMember.source", None, "has no file"),
    ("FileSource.file", "model.joblib", "other than its digest"),
    ("FileSource.before", ("../scaler.joblib",), "other than its digest"),
    ("Dtype.name", "U999999999", "is not a type of column"),
    ("Vote.weights", lambda weights: weights[:-1], "a vote's weights"),
    ("Cascade.stages", first(-1), "a cascade's stages are out of range"),
    ("Gate.merits", lambda merits: merits[:, :-1], "a gate's weights"),
    ("MetaFeatures.picked", first(99), "a stack's columns are out of range"),
    ("Roster.names", lambda names: names[:1] * len(names), "distinct names"),
    ("Ensemble.threshold", (2, 0.5), "threshold is out of range"),
    ("Ensemble.background", lambda rows: replace(rows, values=rows.values + 9), "codes are out of range"),
    ("Histogram.counts", lambda counts: counts[:-1], "a histogram"),
    ("Input.name", "\ud800", "not valid Unicode"),
    ("Input.categories", tuple(i * (2**61 - 1) for i in range(3000)), "integers have over 20 digits"),
    ("Ensemble.description", lambda known: known | {"version": 9}, "a server's own"),
    ("Ensemble.description", lambda known: known | {"members": 5}, 'malformed at "members"'),
    ("Ensemble.description", lambda known: known | {"label_delay": "1d"}, 'malformed at "label_delay"'),
    ("Ensemble.description", lambda known: known | {"segments": ["nowhere"]}, "misstates its segments"),
    ("Ensemble.description", lambda known: known | {"default_label": "?"}, "misstates its default_label"),
    ("Ensemble.description", lambda known: known | {"classes": ["a", "b"]}, "misstates its classes"),
    ("Ensemble.description", lambda known: known | {"scores": {"auc": np.nan}}, "not finite"),
]


@pytest.mark.parametrize(("field", "change", "words"), FLAWS, ids=[f"{f}: {w}" for f, _, w in FLAWS])
def test_a_flaw_is_named(values, field, change, words):
    assert words in refusal(audited, altered(values, field, change))


def variations(report):
    """The report with each of its values in turn left out, or replaced with an odd one."""
    for key, value in report.items() if isinstance(report, dict) else enumerate(report[:1]):
        others = variations(value) if isinstance(value, dict | list) else ()
        for other in (..., None, "?", 0, 7, [], {}, *others):
            copy = report.copy()
            copy[key] = other
            if other is ...:
                del copy[key]
            yield copy


def test_what_the_steps_achieved_can_be_shown_if_it_passes(values):
    shown = 0
    for ensemble in values.values():
        achieved = getattr(ensemble, "description", {}).get("achieved", {})
        for odd in variations(achieved | {"later": {}}) if achieved else ():
            with suppress(Flaw):
                audit_description(replace(ensemble, description=ensemble.description | {"achieved": odd}))
                steps_achieved(odd)
                if odd.get("calibrate"):
                    reliability_table(odd["calibrate"])
                shown += 1
    assert shown > 100


def test_the_keys_of_shared_steps_are_computed_again(values):
    member = values["stack"].members[0]
    assert member.program.keys
    for claimed in [("0" * 32,) * len(member.program.keys), ()]:
        forged = replace(member, program=replace(member.program, keys=claimed))
        assert audited(forged).program.keys == member.program.keys


def test_a_step_may_gain_a_field_which_earlier_releases_refuse(values, tmp_path, monkeypatch):
    member = values["stack"].members[0]
    earlier = written(member, tmp_path / "earlier")
    today = type(member.program.steps[0])
    later = make_dataclass("Later", [("added", int, 0)], bases=(today,), frozen=True, eq=False)
    with monkeypatch.context() as patch:
        patch.setitem(stored._CLASSES, stored._NAMES[today], later)
        patch.setitem(stored._NAMES, later, stored._NAMES[today])
        found = read_whole(earlier)
        written(found, tmp_path / "later")
    assert found.program.steps[0].added == 0
    rows = values["stack"].background.to(member.schema)
    assert np.array_equal(found.run(rows, {}).values, member.run(rows, {}).values)
    assert "Upgrade Votary" in refusal(read_whole, tmp_path / "later")


@pytest.mark.parametrize("code", [3.0, -2.0, np.inf, np.nan])
def test_a_network_is_given_only_codes_that_it_has_weights_for(values, code):
    def recoded(step):
        return replace(step, table=np.where(step.table == 2, code, step.table))

    member = values["stack"].members[0]
    assert member.program.model.steps[0].codes == (0, 0, 0, 3)
    assert "a column of codes" in refusal(audited, changed(member, ("program", "steps", 0), recoded))


def test_a_member_can_name_only_a_known_output(values):
    assert "`output` is unknown" in refusal(audited, replace(values["median"].members[0], output="system"))


def test_a_native_member_must_answer_with_the_classes_that_it_states(folder, values):
    member = audited(values["native"].members[0])
    member.warm(loading_of(folder))
    audit_answer(member)
    other = member.with_steps(member.steps, classes=(*member.classes, "maybe"))
    assert "do not fit its classes" in refusal(audit_answer, other)


def test_a_gate_cannot_have_a_native_selector(values):
    gate = changed(values["gate"], ("combiner", "selector"), lambda _: values["native"].members[0])
    assert "selector is not compiled" in refusal(audited, gate)


def test_sparse_rows_cannot_be_doubled_again_and_again(values):
    member = changed(values["cascade"].members[0], ("program", "steps"), lambda steps: doubled(steps, 20))
    assert "far more memory" in refusal(audited, member)


def test_a_file_must_hold_the_kind_that_is_expected(values, tmp_path):
    path = written(values["vote"].members[0].program, tmp_path / "file")
    assert "wrong type" in refusal(read_audited, path)
    path = written(values["vote"], tmp_path / "file")
    assert "wrong type" in refusal(lambda path: read_audited(path, Member), path)


def test_a_file_that_is_cut_anywhere_or_extended_is_refused(values, tmp_path):
    data = written(values["gate"].members[0], tmp_path / "file").read_bytes()
    for length in [*range(20), *range(20, len(data), 97), len(data) - 1, len(data) + 1]:
        (tmp_path / "file").write_bytes((data + b"\0")[:length])
        refusal(read_audited, tmp_path / "file")


def framed(header, length=None):
    return stored.MAGIC + (length or len(header)).to_bytes(8, "little") + header.encode()


ARRAY = {"$": "array", "index": 0, "dtype": "<f8", "shape": [10**6, 10**6]}
HEADERS = {
    "a header above 64 MiB": framed("{}", 2**62),
    "cut short": framed(json.dumps({"format": 1, "value": ARRAY, "sizes": [8 * 10**12]})),
    "an array has no size": framed(json.dumps({"format": 1, "value": None, "sizes": [64, -64]})),
    "overlap": framed(json.dumps({"format": 1, "value": [ARRAY, ARRAY], "sizes": []})),
    "does not hold numbers": framed(json.dumps({"format": 1, "value": ARRAY | {"dtype": "O"}, "sizes": []})),
    "not text": framed(json.dumps({"format": 1, "value": {"$": "dict", "items": ARRAY}, "sizes": []})),
    "malformed": framed("[" * 100_000),
    "Upgrade Votary": framed(json.dumps({"format": 1, "value": {"$": "os.system"}, "sizes": []})),
    "stored in format 2": framed(json.dumps({"format": 2, "value": None, "sizes": []})),
}


@pytest.mark.parametrize("words", HEADERS)
def test_a_false_header_is_refused_without_allocating_what_it_states(words, tmp_path):
    (tmp_path / "file").write_bytes(HEADERS[words])
    tracemalloc.start()
    try:
        assert words in refusal(read_audited, tmp_path / "file")
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()


USUAL_PATTERNS = r"""
    (?u)\b\w\w+\b  \S+  [^,]+  (?u)\b\w*[a-zA-Z]\w*\b  \b[a-zA-Z]{3,}\b  \w+(?:'\w+)?  [a-z]+(?:-[a-z]+)*
    #?\w+|[^\w\s]  \S+@\S+\.\S+|\w+  (?i)\b(?!the\b)[^\d\W]+\b  \d+(?:[.,]\d+)*|\w+  [\u4e00-\u9fff]|\w+
    \w+(?:\s\w+)*  (\w+)  (?:https?://\S+)|(?:[@#]\w+)|\w+(?:[-']\w+)*  .
"""
SLOW_PATTERNS = r"""
    (\w+)+!  (?:a|a)*b  (?:a|aa)+b  (?:a*)*b  (?:\w+\s?)+!  \w*\w*\w*\w*!  (?:){999999999}  (\w+)\1  (a)(b)  (
    (?i)(?:[a-z]x|Ax)*!  (?:[\u0400-\u04ff]x|\wx)*!  (?=(?:a+)+b)  a{99999999999999999999}
"""


@pytest.mark.parametrize("pattern", USUAL_PATTERNS.split())
def test_a_usual_token_pattern_passes(pattern):
    budget = Budget(0)
    audit_pattern(pattern, budget)
    assert budget.patterns == {pattern}


@pytest.mark.parametrize(
    "pattern",
    [*SLOW_PATTERNS.split(), "a?" * 30 + "a" * 30, "a" * 1001, "[\0-\uffff]" * 99],
    ids=lambda pattern: ascii(pattern[:30]),
)
def test_a_token_pattern_that_could_hang_or_fail_is_refused(pattern):
    with pytest.raises(Flaw):
        audit_pattern(pattern, Budget(0))
