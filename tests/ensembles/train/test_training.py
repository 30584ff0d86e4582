from decimal import Decimal

import joblib
import numpy as np
import pandas as pd
import pytest

import ensembles
from ensembles.tables import read_frame
from ensembles.train.columns import training_table
from ensembles.train.training import train
from tests.ensembles.samples import table


def frame(rows=120, classes=("no", "yes")):
    inputs, labels = table(rows, 0, classes)
    return inputs.assign(y=labels)


def test_ids_and_useless_columns_are_left_out_and_said_so():
    random, notes = np.random.default_rng(0), []
    rows = frame().assign(
        customerID=[f"{n:04}-X" for n in random.permutation(120)],
        account_id=random.permutation(120) * 7,
        line=np.arange(120) + 1,
        day=pd.date_range("2024-01-01", periods=120).astype(str),
        same="x",
        paid=[Decimal(int(n)) / 4 for n in random.permutation(120)],
        mass_index=random.permutation(120),
        shop_id=random.integers(4, size=120),
        comment=[f"they said word{n} and left" for n in range(120)],
    )
    rows.loc[3, "y"] = None
    found = training_table(rows.assign(line=rows.line - (rows.index > 3)), " Y", None, notes.append)
    assert list(found.rows) == ["a", "b", "c", "kind", "paid", "mass_index", "shop_id", "comment"]
    assert (found.columns.categories, found.columns.texts) == (["kind"], ["comment"])
    assert notes[0] == "Left out 1 rows without a label."
    for name in ("customerID", "account_id", "line", "day", "same"):
        assert any(note.startswith(f'Left out "{name}"') for note in notes)


@pytest.mark.parametrize(
    ("rows", "target", "task", "message"),
    [
        (frame(), "yy", None, 'no one column "yy". Did you mean "y"'),
        (frame(39), "y", None, "39 labelled rows"),
        (frame().assign(y="same"), "y", None, "nothing to learn"),
        (frame(), "y", "regression", 'needs numbers, and "y" holds'),
        (
            frame().assign(y=["?", *map(str, range(119))]),
            "y",
            None,
            r'too many for classes. If it is a number, mend "\?"',
        ),
        (
            frame().assign(b=["1.5", "?", *map(str, range(118))]),
            "y",
            None,
            r'"b" holds numbers, but also "\?".*row 2',
        ),
        (frame().assign(A=1), "y", None, '"A" twice'),
        (frame()[["y"]], "y", None, "no column to learn from"),
    ],
)
def test_a_table_that_cannot_be_learned_from_is_refused(rows, target, task, message):
    with pytest.raises(ensembles.VotaryError, match=message):
        training_table(rows, target, task, print)


@pytest.mark.parametrize(("classes", "stack"), [((1, 2, 3), False), ((), True)])
def test_it_writes_a_compiled_definition_of_members_that_never_saw_its_data(classes, stack, tmp_path):
    rows, notes = frame(160, classes), []
    rows.loc[5, "b"] = rows.loc[6, "kind"] = np.nan
    if classes:
        rows.loc[0, "y"] = 0
    members = train(
        training_table(rows, "y", None, notes.append), tmp_path / "it: no.yaml", stack=stack, say=notes.append
    )
    ensemble, held = (
        ensembles.load(tmp_path / "it: no.yaml"),
        pd.read_parquet(tmp_path / "it: no/data.parquet"),
    )
    described = ensemble.describe()
    assert ensemble.compiled
    assert len({member["type"] for member in described["members"].values()}) >= 6
    assert joblib.load(tmp_path / "it: no/linear.joblib")[0]["numbers"][1].n_samples_seen_ == 160 - len(held)
    for name, member in members.items():
        assert described["members"][name]["scores"]["accuracy" if classes else "rmse"] == pytest.approx(
            member.score
        )
    if classes:
        assert described["classes"] == [0, 1, 2, 3]
        assert any(note.startswith("Only one row has the class 0") for note in notes)
    else:
        assert described["combiner"]["model"].endswith("stack.joblib")
        assert described["scores"]["r2"] > 0.3


def test_a_target_of_flags_with_a_gap_stays_flags():
    text = (
        frame(classes=("TRUE", "FALSE"))
        .assign(y=lambda rows: rows.y.mask(rows.index == 2))
        .to_csv(index=False)
    )
    assert training_table(read_frame(text.encode(), ["y"]), "y", None, print).labels.dtype == bool
