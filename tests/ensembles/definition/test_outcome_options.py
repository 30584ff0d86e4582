import pytest

import ensembles
from ensembles.definition.model import parse_definition
from ensembles.errors import BuildError, DefinitionError
from tests.servers import example_members

KEYS = {"segments": ["City", "city", "age"], "label_delay": "2d", "default_label": "NO"}


def test_the_keys_are_described_as_the_ensemble_spells_them_also_in_a_bundle(tmp_path):
    ensembles.build(example_members()["churn"], **KEYS).save(tmp_path / "it.votary")
    described = ensembles.load(tmp_path / "it.votary").describe()
    assert [described[key] for key in KEYS] == [["city", "age"], 172_800, "no"]
    assert not KEYS.keys() & ensembles.build(example_members()["churn"]).describe().keys()


@pytest.mark.parametrize(
    ("name", "keys", "words"),
    [
        ("churn", {"segments": "citty"}, 'not an input of any member. Did you mean "city"'),
        ("churn", {"label_delay": "soon"}, "not a duration"),
        ("churn", {"label_delay": "3M"}, "could mean months or minutes"),
        ("churn", {"default_label": "no"}, "needs `label_delay`"),
        ("churn", {"label_delay": "1d", "default_label": "maybe"}, "is not a class"),
        ("spend", {"label_delay": "1d", "default_label": "no"}, "predicts a number"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(name, keys, words):
    with pytest.raises((BuildError, DefinitionError), match=words):
        ensembles.build(example_members()[name], **keys)


@pytest.mark.parametrize(
    ("line", "words"),
    [("label_delay: 30", "line 2: `label_delay` needs a unit"), ("adapt: true", "belongs to the combiner")],
)
def test_a_slip_in_a_file_is_refused_with_its_fix(tmp_path, line, words):
    (file := tmp_path / "it.yaml").write_text(f"members: {{a: a.joblib}}\n{line}\n")
    with pytest.raises(DefinitionError, match=words):
        ensembles.load(file)


def test_a_nested_definition_may_not_have_them():
    with pytest.raises(DefinitionError, match=r"segments.*belongs at the top"):
        parse_definition({"members": {"inner": {"members": {"a": "a.joblib"}, "segments": ["city"]}}})


def test_an_ensemble_that_has_them_can_be_a_member(tmp_path):
    inner = ensembles.build(example_members()["churn"], **KEYS)
    ensembles.build({"inner": inner}).save(tmp_path / "it.votary")
    assert "segments" not in ensembles.load(tmp_path / "it.votary").describe()
