from decimal import Decimal

import joblib
import numpy as np
import pandas as pd
import pytest

import ensembles
from ensembles.tables import read_frame, read_table
from ensembles.train.columns import training_table
from tests.ensembles.train.tables import frame, trained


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
    assert notes[0] == "Left out 1 row without a label."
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


def test_a_target_of_flags_with_a_gap_stays_flags():
    text = (
        frame(classes=("TRUE", "FALSE"))
        .assign(y=lambda rows: rows.y.mask(rows.index == 2))
        .to_csv(index=False)
    )
    assert training_table(read_frame(text.encode(), ["y"]), "y", None, print).labels.dtype == bool


AMOUNTS = np.random.default_rng(0).uniform(1, 5000, 120).round(2)


def saved(rows, format):
    return rows.to_parquet() if format == "parquet" else rows.to_csv(index=False).encode()


@pytest.mark.parametrize("format", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([*AMOUNTS[:-1], np.inf], r"infinity \(first in row 120"),
        ([1, -np.inf, 2] * 40, r"infinity \(first in row 2"),
        *[
            ([form.format(n) for n in AMOUNTS], "without a currency, a percent sign or a unit")
            for form in ("${:,.2f}", "-${}", "{} €", "R$ {}", "{}%", "{} kg", "{} m2", "({:,.2f})", "<{}")
        ],
        ([*map(str, AMOUNTS[:-1]), "$5"], r'also "\$5" \(first in row 120'),
        ([*map(str, AMOUNTS[:-5]), "?", "-", "n.a.", "unknown", "#REF!"], "Empty such cells"),
        (["kg", *map(str, AMOUNTS[1:])], '"kg" in row 1. If that row gives units'),
        (["[m]", *"12" * 59, "3"], "If that row gives units"),
    ],
)
def test_a_number_column_that_holds_something_else_is_refused_not_left_out(cells, message, format):
    rows = frame().assign(paid=cells)
    rows.loc[0, "y"] = None
    with pytest.raises(ensembles.VotaryError, match=f'"paid".*{message}'):
        training_table(read_frame(saved(rows, format), ["y"]), "y", None, print)


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_the_table_that_was_trained_on_is_served_as_it_was_read(format, tmp_path, only):
    rows = frame().assign(
        as_text=AMOUNTS.astype(str),
        rooms=pd.array([1, 2, None] * 40, "Int64"),
        children=pd.Categorical(["0", "1", "3+"] * 40),
        price=["$5", "$10"] * 60,
        zip=["007", "120", "NA", None] * 30,
        member=[True, False, None] * 40,
        month=pd.to_datetime(["2024-01-01", "2024-02-01"] * 60),
        ticket=[f"A/{n} 21{n}" if n % 3 == 0 else str(3000 + 7 * n) for n in range(120)],
        day=pd.date_range("2024-01-01", periods=120).strftime("%d.%m.%Y"),
    )
    content = saved(rows, format)
    found = training_table(read_frame(content, ["y"]), "y", None, print)
    assert found.columns.numbers == ["a", "b", "c", "as_text", "rooms", "member"]
    assert found.columns.categories == ["kind", "children", "price", "zip", "month"]
    only("linear")
    trained(found, tmp_path / "it.yaml")
    ensemble = ensembles.load(tmp_path / "it.yaml")
    served = ensemble.predict_proba(read_table(content, ensemble.schema)[0])
    folds = [joblib.load(file).predict_proba(found.rows) for file in tmp_path.glob("it/linear-*.joblib")]
    np.testing.assert_allclose(served, np.mean(folds, axis=0), atol=1e-9)
