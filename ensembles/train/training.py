"""Trains the members, and writes them with their definition."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from sklearn.base import clone

from ensembles import threads
from ensembles.builds.scores import auc
from ensembles.combiners.fit_data import FEWEST_ROWS, dealt
from ensembles.data.table import Floats, Indices
from ensembles.definition.yaml_file import line_of
from ensembles.errors import VotaryError, quoted
from ensembles.members.introspection import cause
from ensembles.train.columns import Labelled
from ensembles.train.recipes import Recipe, meta_learner, recipes

HELD_SHARE = 4  # one row in this many
MOST_HELD = 20_000
STACK_FOLDS = 3


@dataclass(frozen=True)
class Trained:
    about: str
    model: Any
    score: float  # accuracy or RMSE, on the rows held back
    weak: bool


def train(table: Labelled, out: Path, *, stack: bool, say: Callable[[str], None]) -> dict[str, Trained]:
    """Write the definition `out`, and its files in a folder of the same name beside it."""
    codes = np.unique(table.labels, return_inverse=True)[1] if table.classified else None
    held = _held_back(len(table.rows), codes)
    seen = np.setdiff1d(np.arange(len(table.rows)), held)
    say(f"Training on {len(seen):,} rows, and holding back {len(held):,} as `data`.")
    plans = recipes(table)
    members: dict[str, Trained] = {}
    for (name, recipe), model in zip(
        plans.items(), _fit_all([(r, seen) for r in plans.values()], table), strict=True
    ):
        say(f"Trained {name} ({len(members) + 1} of {len(plans)})")
        if isinstance(model, str):
            say(f"Left out the member {quoted(name)}, which failed with {model}.")
        else:
            members[name] = _judged(recipe, model, table, held)
    if not members:
        raise VotaryError("No member could be trained on this table.", code="bad_table")
    definition: dict[str, Any] = {}
    if all(member.weak for member in members.values()):
        say("No member does better than a constant. The columns may say nothing about the target.")
        definition["allow"] = ["weak_member"]
    else:
        for name in [name for name, member in members.items() if member.weak]:
            say(f"Left out the member {quoted(name)}, which does no better than a constant.")
            del members[name]
    files = {name: member.model for name, member in members.items()}
    combiner = {"kind": "vote", "weights": "greedy"}
    if stack:
        files["stack"] = _meta_learner([plans[name] for name in members], table, seen, codes, say)
        combiner = {"kind": "stack", "model": f"{out.stem}/stack.joblib"}
    folder = out.with_suffix("")
    folder.mkdir(parents=True, exist_ok=True)
    for name, model in files.items():
        joblib.dump(model, folder / f"{name}.joblib")
    target = table.labels.name
    table.rows.assign(**{target: table.labels}).iloc[held].to_parquet(folder / "data.parquet", index=False)
    keys = {
        "combiner": combiner,
        "data": {"path": f"{out.stem}/data.parquet", "target": target},
        **definition,
    }
    lines = ["members:", *(f"  {line_of(name, f'{out.stem}/{name}.joblib')}" for name in members)]
    out.write_text("\n".join([*lines, *(line_of(*pair) for pair in keys.items()), ""]), encoding="utf-8")
    return members


def _held_back(count: int, codes: Indices | None) -> Indices:
    """Every class keeps a row for training."""
    fold = dealt(count, codes, max(HELD_SHARE, -(-count // MOST_HELD)))
    held = fold == 0
    if codes is not None:
        held &= np.bincount(codes)[codes] > 1
    if held.sum() < FEWEST_ROWS:
        raise VotaryError(
            "The table has too few rows of each class to hold some back. Add rows.", code="too_few_rows"
        )
    return np.flatnonzero(held)


def _fit_all(jobs: list[tuple[Recipe, Indices]], table: Labelled) -> Iterator[Any]:
    """Each job's fitted model, or what it failed with."""
    workers = threads.budget() if table.rows.size > 20_000 or table.columns.texts else 1
    calls = []
    for number, (recipe, rows) in enumerate(jobs):
        if len(rows) > recipe.most_rows:
            # One row of each class comes along, so that every member knows them all.
            firsts = (
                rows[np.unique(table.labels.iloc[rows], return_index=True)[1]]
                if table.classified
                else rows[:0]
            )
            rows = np.union1d(
                firsts, np.random.default_rng(number).choice(rows, recipe.most_rows, replace=False)
            )
        calls.append(joblib.delayed(_fit)(recipe.model, table.rows.iloc[rows], table.labels.iloc[rows]))
    yield from joblib.Parallel(min(workers, len(jobs)), return_as="generator")(calls)


def _fit(model: Any, rows: Any, labels: Any) -> Any:
    with warnings.catch_warnings(action="ignore"):
        try:
            return clone(model).fit(rows, labels)
        except ValueError as error:
            return cause(error)


def _judged(recipe: Recipe, model: Any, table: Labelled, held: Indices) -> Trained:
    rows, truth = table.rows.iloc[held], table.labels.iloc[held].to_numpy()
    if not table.classified:
        error = float(np.square(model.predict(rows) - truth).mean() ** 0.5)
        return Trained(recipe.about, model, error, error >= truth.std() * (1 - 1e-6))
    probabilities, codes = model.predict_proba(rows), np.searchsorted(model.classes_, truth)
    accuracy = float((probabilities.argmax(axis=1) == codes).mean())
    return Trained(recipe.about, model, accuracy, (auc(probabilities, codes) or 0) <= 0.5 + 1e-6)


def _meta_learner(
    plans: list[Recipe], table: Labelled, seen: Indices, codes: Indices | None, say: Callable[[str], None]
) -> Any:
    """Fitted on each row's outputs from members that were trained without it."""
    classes = np.unique(table.labels) if table.classified else np.zeros(1)
    fold = dealt(len(seen), None if codes is None else codes[seen], STACK_FOLDS)
    outputs: Floats = np.zeros((len(seen), len(plans), len(classes)))
    jobs = [(m, f) for m in range(len(plans)) for f in range(STACK_FOLDS)]
    models = _fit_all([(plans[m], seen[fold != f]) for m, f in jobs], table)
    for done, ((m, f), model) in enumerate(zip(jobs, models, strict=True), 1):
        say(f"Trained out of fold for the stack ({done} of {len(jobs)})")
        if isinstance(model, str):
            raise VotaryError(
                f"The table is too small for --stack: a fold failed with {model}.", code="too_few_rows"
            )
        at = (fold == f).nonzero()[0]
        rows = table.rows.iloc[seen[at]]
        if table.classified:
            outputs[at[:, None], m, np.searchsorted(classes, model.classes_)] = model.predict_proba(rows)
        else:
            outputs[at, m, 0] = model.predict(rows)
    features = (outputs[:, :, 1:] if len(classes) == 2 else outputs).reshape(len(seen), -1)
    return _fit(meta_learner(table.classified), features, table.labels.iloc[seen])
