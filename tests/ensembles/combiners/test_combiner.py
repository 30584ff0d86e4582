"""What holds for every combiner, through the two base classes alone."""

import re
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import ensembles
from ensembles.combiners.combine import combine
from ensembles.combiners.fit_data import FitData
from ensembles.data.from_frames import as_table
from ensembles.data.schema import Schema
from ensembles.data.table import Table
from ensembles.definition.model import parse_combiner
from ensembles.errors import DefinitionError
from ensembles.members import Output
from ensembles.members.outputs import Outputs
from tests.ensembles.samples import saved, table, trio
from tests.needs import ROOT


@pytest.mark.parametrize(
    "written",
    [
        {"weights": "accuracy"},
        {"weights": "greedy"},
        {"kind": "stack"},
        {"kind": "cascade", "max_disagreement": 0.05},
    ],
    ids=str,
)
def test_known_outputs_teach_a_combiner_what_its_members_would(written):
    rows, labels = table(300, 1)
    built = ensembles.build(trio(), written, X=rows, y=labels)
    known = {
        member.key: Output(model.predict_proba(rows))
        for member, model in zip(built.members, trio().values(), strict=True)
    }
    # No member could run on a table without columns.
    outputs = Outputs(Table(Schema(()), np.empty((len(rows), 0))), known)
    fit_data = FitData(built.roster, built.schema, None, outputs, (labels == "yes").to_numpy(np.intp))
    learned = replace(built, combiner=parse_combiner(written).learn(fit_data))
    unseen = table(200, 2)[0]
    np.testing.assert_allclose(learned.predict_proba(unseen), built.predict_proba(unseen), atol=1e-6)
    replayed = combine(built.roster, built.combiner, None, outputs).result
    assert replayed.predictions.tolist() == built.answer(as_table(built.schema, rows)).predictions.tolist()


@pytest.mark.parametrize(
    ("written", "weight", "weights"),
    [
        ({}, None, None),
        ({}, 3, {"a": 1, "b": 1, "new": 3}),
        ({"weights": {"a": 2, "b": 0}}, None, {"a": 2, "b": 0, "new": 1}),
        ({"weights": {"a": 2, "b": 0, "new": 5}}, None, {"a": 2, "b": 0, "new": 5}),
        ({"weights": {"a": 2, "b": 1, "new": 5}}, 0, {"a": 2, "b": 1, "new": 0}),
        ({"weights": "greedy"}, None, "greedy"),
    ],
)
def test_a_vote_gives_a_swapped_or_added_member_its_weight(written, weight, weights):
    assert parse_combiner(written).with_member("new", weight, ["a", "b", "new"]).get("weights") == weights


@pytest.mark.parametrize("written", ["stack", "gate", {"weights": "accuracy"}], ids=str)
def test_a_combiner_that_learns_its_weights_refuses_a_written_one(written):
    with pytest.raises(DefinitionError, match="finds its own weights"):
        parse_combiner(written).with_member("a", 2, ["a", "b"])


def test_a_removed_member_takes_its_weight_and_its_stage_along():
    assert parse_combiner({"weights": {"a": 2, "b": 1}}).without_member("a")["weights"] == {"b": 1}
    stages = [{"member": "a", "threshold": 0.9}, {"member": "b", "threshold": 0.8}, {"member": "c"}]
    cascade = parse_combiner({"kind": "cascade", "stages": stages})
    assert cascade.without_member("b")["stages"] == [stages[0], stages[2]]
    assert cascade.without_member("c")["stages"] == [stages[0], {"member": "b"}]


USE_THE_NEW_COMBINER = """
import sys, pathlib, pandas, numpy
import ensembles
from ensembles.builds.versions import build_manifest, open_manifest
from ensembles.definition.yaml_file import read_definition
from ensembles.files import Files
from ensembles.members import Loading

files = Files(pathlib.Path("files"))
definition = read_definition("it.yaml").map_files(lambda file: files.add(pathlib.Path(file)))
ensemble = open_manifest(build_manifest(definition, Loading(files)), Loading(files))
rows = pandas.read_csv("fit.csv")
assert ensemble.explain(rows[:3])[0]["summary"]
numpy.save("answers.npy", ensemble.predict_proba(rows))
"""


def test_the_combiner_of_the_contributing_page_needs_only_its_file_and_one_line(tmp_path):
    package = shutil.copytree(ROOT / "ensembles", tmp_path / "ensembles") / "combiners"
    (code,) = re.findall(r"(?ms)^```python\n(.*?)^```$", (ROOT / "CONTRIBUTING.md").read_text())
    (package / "surest.py").write_text(code)
    listing = (package / "__init__.py").read_text().replace("| GateOptions", "| GateOptions | SurestOptions")
    (package / "__init__.py").write_text(f"from ensembles.combiners.surest import SurestOptions\n{listing}")
    rows, labels = table(200, 1)
    saved(tmp_path, trio(), "combiner: surest\n", (rows, labels))
    subprocess.run([sys.executable, "-c", USE_THE_NEW_COMBINER], cwd=tmp_path, check=True)

    own = np.array([model.predict_proba(rows) for model in trio().values()])
    accuracies = np.array([model.score(rows, labels) for model in trio().values()])
    surest = (own.max(axis=2).T * accuracies).argmax(axis=1)
    np.testing.assert_allclose(np.load(tmp_path / "answers.npy"), own[surest, range(len(rows))], atol=1e-9)
