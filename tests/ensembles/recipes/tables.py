"""Made-up tables with the dtypes that notebooks have, and the ways in which such a table is sent."""

import json

import numpy as np
import pandas as pd

LEVELS = pd.CategoricalDtype(["low", "mid", "high"], ordered=True)
ACCOUNTS = [2**53 + 1, 2**53 + 2, 2**53 + 3, 1234567890123456789]
PHRASES = ["late and broken", "fine but slow", "good value", "great fast service", "would buy again"]


def dates(level, rng):
    hours = (
        level * 24 * 75 + level * 5 + 24 * rng.integers(0, 60, len(level)) + rng.integers(0, 4, len(level))
    )
    return pd.Series(pd.Timestamp("2024-01-01 00:30") + pd.to_timedelta(hours, unit="h"))


def among(*values, dtype=None):
    return lambda level, rng: pd.Series([values[i % len(values)] for i in level], dtype=dtype)


def around(scale, digits, dtype="float64"):
    def column(level, rng):
        return pd.Series((scale * (level + rng.random(len(level)))).round(digits)).astype(dtype)

    return column


# Each column is made from a hidden level of 0 to 3 for each row, on which the target depends.
NUMBERS = {
    "fee": around(25, 2),
    "monthly spend": lambda level, rng: around(400, 2)(level, rng) * (level > 0),
    "change": lambda level, rng: pd.Series((level - 1) * rng.integers(1, 9, len(level)) / 10),
    "ratio": around(0.25, 2, "float32"),
    "age": lambda level, rng: 18 + around(15, 0, "int64")(level, rng),
    "visits": among(0, 1, 2, 5),
    "rooms": among(1, 2, 3, 4, dtype="int8"),
    "member": among(False, True),
    "children": among(0, 1, 2, 3, dtype="Int64"),
    "score": around(2, 1, "Float64"),
    "verified": among(False, True, dtype="boolean"),
}
LABELS = {
    "plan": among("month", "One year", "Two year"),
    "city": among("Zürich", "Oslo", "São Paulo", "New York", dtype=object),
    "channel": among("web", "shop", "phone", dtype="string"),
    "postcode": among("01067", "10115", "02134", "80331"),
    "store": among("7", "12", "103", "40"),
    "answer": among("True", "False"),
    "account": among(*ACCOUNTS),
    "region": among(30, 10, 40, 20),
    "colour": among("red", "blue", "green", dtype="category"),
    "size": among("S", "M", "L", dtype=pd.CategoricalDtype(["S", "M", "L", "XL"])),
    "grade": among("low", "mid", "high", dtype=LEVELS),
    "floor": among(3, 1, 10, 2, dtype="category"),
    "stars": among(1, 2, 3, 5, dtype=pd.CategoricalDtype([1, 2, 3, 4, 5], ordered=True)),
    "band": lambda level, rng: pd.cut(pd.Series(3 + 9 * level), [0, 5, 15, 25, 100]),
}
DATES = {
    "joined": dates,
    "seen": lambda level, rng: dates(level, rng).dt.tz_localize("UTC"),
    "ordered at": lambda level, rng: dates(level, rng).dt.tz_localize("UTC").dt.tz_convert("Europe/Berlin"),
    "day": lambda level, rng: dates(level, rng).dt.strftime("%Y-%m-%d"),
}
TEXTS = {"review": lambda level, rng: pd.Series([f"{PHRASES[i]}, {rng.choice(PHRASES)}" for i in level])}
COLUMNS = NUMBERS | LABELS | DATES | TEXTS


def table(names, count, rng):
    """The rows, and a number between about 0 and 1 for each, from which a target is made."""
    levels = rng.integers(0, 4, (len(names), count))
    frame = pd.DataFrame({name: COLUMNS[name](level, rng) for name, level in zip(names, levels, strict=True)})
    effects = np.array([rng.permutation(4) if name in LABELS else np.arange(4) for name in names])
    signal = np.take_along_axis(effects, levels, axis=1).sum(axis=0) + rng.normal(0, 0.5, count)
    return frame, (signal - signal.min()) / np.ptp(signal)


def can_be_missing(column):
    return not (isinstance(column.dtype, np.dtype) and column.dtype.kind in "bi")


def with_gaps(frame, name, rng):
    return frame.assign(**{name: frame[name].mask(rng.random(len(frame)) < 0.15)})


def type_of(column):
    """What the notebook's author would write for this column under `types`."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "category"
    return {"b": "bool", "i": "int", "f": "float", "M": "datetime"}.get(column.dtype.kind, "text")


def save(frame, path):
    if path.suffix == ".csv":
        frame.to_csv(path, index=False)
    elif path.suffix == ".parquet":
        # Parquet cannot hold categories that are intervals, so people save their names.
        named = {"band": frame["band"].cat.rename_categories(str)} if "band" in frame else {}
        frame.assign(**named).to_parquet(path, index=False)
    else:
        rows = frame.astype(object).where(frame.notna(), None).to_dict("records")
        path.write_text(json.dumps(rows, default=lambda cell: getattr(cell, "isoformat", cell.__str__)()))
