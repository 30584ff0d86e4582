import pytest

from ensembles import DefinitionError
from ensembles.definition.model import parse_definition
from ensembles.definition.yaml_file import read_definition

TWO = "members:\n  a: a.pkl\n  b: b.pkl\n"


def read(tmp_path, text):
    (tmp_path / "it.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_definition(tmp_path / "it.yaml")


def test_it_is_yaml_1_2_with_paths_from_the_file(tmp_path):
    text = "members:\n  no: {path: m/a.pkl, classes: [no, yes, 007, 7, true, 2024-01-31], before: ../s.pkl}\n"
    assert read(tmp_path, text + "threshold: {1: .3}\ncombiner: stack").to_json() == {
        "members": {
            "no": {
                "path": str(tmp_path / "m/a.pkl"),
                "classes": ["no", "yes", "007", 7, True, "2024-01-31"],
                "before": [str(tmp_path.parent / "s.pkl")],
            }
        },
        "threshold": {"1": 0.3},
        "combiner": {"kind": "stack"},
    }


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_reads_the_same(tmp_path, encoding):
    text = TWO + "combiner: {weights: {a: 1, b: 2}}\n"
    assert read(tmp_path, text.replace("\n", "\r\n").encode(encoding)) == read(tmp_path, text)


def test_json_round_trips_and_every_file_is_found():
    inner = {"from": {"path": "f", "classes": "c"}, "data": {"path": "d"}}
    written = {
        "members": {"a": {"path": "a", "before": ["s"]}, "b": inner},
        "combiner": {"kind": "stack", "model": "m"},
    }
    definition = parse_definition(written)
    assert definition.to_json() == written
    assert sorted(definition.map_files(str.upper).files()) == list("ACDFMS")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TWO + "combinr: vote", 'line 4: The key "combinr" is unknown. Did you mean `combiner`?'),
        ("Members:\n  a: a.pkl", 'line 1: The key "Members" is unknown. Did you mean `members`?'),
        (
            TWO + "combiner:\n  kind: vote\n  wieghts: greedy",
            'line 6: In `combiner`, the key "wieghts" is unknown. Did you mean `weights`?',
        ),
        (TWO + "combiner: {kind: stack, zzz: 1}", "The keys here are kind, use, passthrough, model, adapt."),
        (
            TWO + "  c:\n    paht: c.pkl",
            'line 5: In `members.c`, the key "paht" is unknown. Did you mean `path`?',
        ),
        (TWO + "  c: {members: {d: {path: d, ouput: exp}}}", "Did you mean `output`?"),
        (
            TWO + "combiner: {kind: cascade, stages: [{member: a, treshold: 1}]}",
            'In `combiner.stages[0]`, the key "treshold" is unknown. Did you mean `threshold`?',
        ),
        (TWO + "combiner: {ties: {membr: a}}", "Did you mean `member`?"),
        (TWO + "data: {path: f.csv, traget: y}", "Did you mean `target`?"),
        (
            TWO + "combiner:\n  kind: stacking",
            "line 5: In `combiner.kind`, it must be one of `vote`, `stack`, `cascade`, `gate`, "
            'not "stacking".',
        ),
        (
            TWO + "combiner: {voting: Hard}",
            'it must be `soft`, `hard`, `confidence` or `median`, not "Hard".',
        ),
        (
            TWO + "combiner: {weights: [1, 2]}",
            "In `combiner.weights`, it must be a mapping of keys to values, not a list.",
        ),
        (
            TWO + "combiner: {weights: {a: -1, b: 1}}",
            "In `combiner.weights.a`, it must be greater than or equal to 0, not -1.",
        ),
        (TWO + "combiner: {weights: {a: .nan, b: 1}}", "In `combiner.weights.a`, it must be a"),
        (
            TWO + "combiner: {weights: {a: 1, bb: 1}}",
            'line 4: In `combiner`, `weights` names "bb", which is not a member. Did you mean "b"?',
        ),
        (TWO + "combiner: {weights: {a: 0, b: 0}}", "every weight is 0"),
        (TWO + "combiner: {kind: cascade}", "either `stages`, or `max_disagreement`"),
        (TWO + "combiner: {kind: cascade, stages: [{member: a}, {member: b}]}", "Give it a `threshold`"),
        (TWO + "threshold: 0.3", "In `threshold`, it must be a mapping"),
        (TWO + "allow: [weak]", "it must be `new_member`"),
        (TWO + "  c:", "line 4: In `members.c`, it must be a mapping of keys to values, not empty."),
        (TWO + "  a: c.pkl", 'line 4: "a" is here twice'),
        (TWO + "from: f.pkl", "either `members`, or `from`"),
        ("members: [a.pkl]", "In `members`, it must be a mapping"),
        ("members:\n\ta: a.pkl", "line 2: this is not valid YAML"),
        ("members: {a: it.yaml}", "is a member of itself"),
        ("members: &m {a: {members: *m}}", "an alias holds itself"),
        ("a: " + "\n " + "- " * 2000, "nested too deeply"),
        (
            "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40)),
            "Use fewer aliases",
        ),
        ("# nothing", "is empty"),
        (b"\x80\x04\x95 a pickle", "is not text"),
    ],
    ids=lambda value: repr(value)[-40:],
)
def test_a_mistake_is_named_with_its_file_and_line(tmp_path, text, message):
    with pytest.raises(DefinitionError) as refusal:
        read(tmp_path, text)
    assert str(refusal.value).startswith(str(tmp_path / "it.yaml"))
    assert message in str(refusal.value)
