"""Builds what a recipe saved, asks it in every format, and compares with the notebook's own answers."""

import json
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

import ensembles
from ensembles.data.from_frames import as_table
from ensembles.tables import read_table, result_table

BUILDS = ("bare", "data", "expect")


@dataclass(frozen=True)
class Outcome:
    """`kind` is "right", "wrong", "settled" (refused, then right with the keys named) or "refused"."""

    kind: str
    detail: str = ""
    code: str | None = None  # of the last refusal


def needs_rounds(folder):
    """Whether the notebook asks a Booster for its best rounds, where the library's default is all of them.

    That default is Votary's too, so like `output` the key describes the notebook's own call.
    """
    return "iteration_range" in json.loads((folder / "recipe.json").read_text())["about"].split()


def judge(folder, build):
    recipe = json.loads((folder / "recipe.json").read_text())
    keys = {} if build == "bare" else {build: recipe[build]}
    if build != "expect" and needs_rounds(folder):
        recipe["member"]["rounds"] = "best"
    refusals, code = [], None
    while True:
        try:
            difference = first_difference(load(folder, recipe, keys), folder, recipe)
        except ensembles.VotaryError as error:
            refusals.append(str(error))
            code = error.code
            if more := keys_named(str(error), folder, recipe, keys):
                keys |= more
                continue
            return Outcome("refused", f"with {keys}: " + " Then: ".join(dict.fromkeys(refusals)), code)
        if difference:
            return Outcome("wrong", f"with {keys}: {difference}")
        return Outcome("settled", f"by {keys}: {refusals[0]}", code) if refusals else Outcome("right")


def keys_named(message, folder, recipe, given):
    """The key that the notebook's author would add on reading this refusal, if it names one."""
    named = re.findall(r"`(\w+)[`:]", message)
    truth = recipe["if_asked"]
    columns = {name: kind for name, kind in truth["types"].items() if re.search(rf"\b{name}\b", message)}
    for name, cells in pd.read_pickle(folder / "rows.pkl").select_dtypes("category").items():
        if f"{name}: [" in message:  # It asks for the categories in their order.
            columns[name] = cells.cat.categories.tolist()
    answers = truth | {"types": given.get("types", {}) | columns}
    answers |= {"data": "data.parquet", "expect": "expect.parquet"}
    # A key of the member comes first, since the refusal promises that it is enough.
    for key in sorted(named, key=lambda key: key in BUILDS):
        if answers.get(key) not in (None, {}, given.get(key)) and key not in recipe["member"]:
            return {key: answers[key]}
    return None


def load(folder, recipe, keys):
    member = recipe["member"] | {key: value for key, value in keys.items() if key != "data"}
    # These models are tiny, and the guard against weak ones must not be what hides a wrong answer.
    definition = {"members": {"m": member}, "allow": ["weak_member"]}
    if "data" in keys:
        definition["data"] = {"path": keys["data"], "target": "target"}
    if len(recipe["answers"]) == 1 and "regression" not in recipe["about"].split():
        definition["combiner"] = {"kind": "vote", "voting": "hard"}
    (folder / "ensemble.yaml").write_text(json.dumps(definition, default=str))
    return ensembles.load(folder / "ensemble.yaml", trusted=recipe["trusted"])


def first_difference(ensemble, folder, recipe):
    schema, rows = ensemble.schema, json.loads((folder / "rows.json").read_text())
    frame = pd.read_pickle(folder / "rows.pkl")
    ways = {
        "JSON": lambda: as_table(schema, rows),
        "one JSON row": lambda: as_table(schema, rows[:1]),
        "CSV": lambda: read_table(folder / "rows.csv", schema)[0],
        "Parquet": lambda: read_table(folder / "rows.parquet", schema)[0],
        "a frame": lambda: as_table(schema, frame),
        "a long frame": lambda: as_table(schema, pd.concat([frame, frame]))[: len(frame)],
    }
    for way, read in ways.items():
        try:
            got = result_table(ensemble.answer(read())).to_pydict()
        except ensembles.VotaryError as error:
            error.message = f"(sent as {way}) {error.message}"
            raise
        if difference := compare(got, recipe):
            row, what = difference
            return f"sent as {way}, row {row} {rows[row]} has {what}"
    return None


def compare(got, recipe):
    count, tolerance = len(got["prediction"]), recipe["tolerance"]
    answers = {name: cells[:count] for name, cells in recipe["answers"].items()}
    got = {name.lower(): cells for name, cells in got.items()}  # pandas writes True, and JSON true.
    probabilities = [cells for name, cells in answers.items() if name != "prediction"]
    tied = np.zeros(count, bool)
    if probabilities:
        second, first = np.sort(probabilities, axis=0)[-2:]
        tied = first - second <= 2 * tolerance
    for name, cells in answers.items():
        if (served := got.get(name.lower())) is None:
            return 0, f"no {name}, only {list(got)}"
        if isinstance(cells[0], float):
            same = np.isclose(np.array(served, float), cells, tolerance, tolerance)
        else:
            same = tied | [a == b and type(a) is type(b) for a, b in zip(served, cells, strict=True)]
        if not same.all():
            row = int(same.argmin())
            return row, f"the {name} {served[row]!r} for {cells[row]!r}, and {(~same).sum()} rows differ"
    return None
