"""Trains the members, and writes them with their definition."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from sklearn.base import clone

from ensembles import threads
from ensembles.combiners.fit_data import MIN_ROWS, assign_folds
from ensembles.data.table import Floats, Indices
from ensembles.definition.yaml_file import line_of
from ensembles.errors import VotaryError, quoted
from ensembles.members.introspection import cause
from ensembles.members.warning_filters import ignoring_warnings
from ensembles.metrics import ModelPredictions, metrics_for
from ensembles.train.columns import TrainingTable
from ensembles.train.recipes import Recipe, meta_learner, recipes

HOLD_ONE_IN = 4  # rows
MAX_HELD = 20_000
STACK_FOLDS = 3


@dataclass(frozen=True)
class Trained:
    about: str
    model: Any
    score: float | None  # accuracy or RMSE, on the rows held back
    weak: bool  # whether it does no better than a constant


def train(table: TrainingTable, out: Path, *, stack: bool, say: Callable[[str], None]) -> dict[str, Trained]:
    """Write the definition `out`, and its files in a folder of the same name beside it."""
    codes = np.unique(table.labels, return_inverse=True)[1] if table.classified else None
    held = _held_back(len(table.rows), codes)
    seen = np.setdiff1d(np.arange(len(table.rows)), held)
    say(f"Training on {len(seen):,} rows, and holding back {len(held):,} as `data`.")
    chosen = recipes(table)
    members: dict[str, Trained] = {}
    for (name, recipe), model in zip(
        chosen.items(), _fit_all([(r, seen) for r in chosen.values()], table), strict=True
    ):
        say(f"Trained {name} ({len(members) + 1} of {len(chosen)})")
        if isinstance(model, str):
            say(f"Left out the member {quoted(name)}, which failed with {model}.")
        else:
            members[name] = _scored(recipe, model, table, held)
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
        files["stack"] = _meta_learner([chosen[name] for name in members], table, seen, codes, say)
        combiner = {"kind": "stack", "model": f"{out.stem}/stack.joblib"}
    folder = out.with_suffix("")
    folder.mkdir(parents=True, exist_ok=True)
    for name, model in files.items():
        joblib.dump(model, folder / f"{name}.joblib")
    target = table.labels.name
    data = table.rows.assign(**{target: table.labels}).iloc[held]
    data.attrs = {}  # They describe the file that was read, and pandas would write them into this one.
    data.to_parquet(folder / "data.parquet", index=False)
    keys = {
        "combiner": combiner,
        "data": {"path": f"{out.stem}/data.parquet", "target": target},
        **definition,
    }
    lines = ["members:", *(f"  {line_of(name, f'{out.stem}/{name}.joblib')}" for name in members)]
    out.write_text("\n".join([*lines, *(line_of(*pair) for pair in keys.items()), ""]), encoding="utf-8")
    return members


def _held_back(count: int, codes: Indices | None) -> Indices:
    """A stratified hold-out set. A class's only row is left for training."""
    fold = assign_folds(count, codes, max(HOLD_ONE_IN, -(-count // MAX_HELD)))
    held = fold == 0
    if codes is not None:
        held &= np.bincount(codes)[codes] > 1
    if held.sum() < MIN_ROWS:
        raise VotaryError(
            "The table has too few rows of each class to hold some back. Add rows.", code="too_few_rows"
        )
    return np.flatnonzero(held)


def _fit_all(jobs: list[tuple[Recipe, Indices]], table: TrainingTable) -> Iterator[Any]:
    """For each recipe and its rows, the fitted model, or the error as text if fitting failed."""
    workers = threads.budget() if table.rows.size > 20_000 or table.columns.texts else 1
    calls = []
    for number, (recipe, rows) in enumerate(jobs):
        if len(rows) > recipe.max_rows:
            # The sample includes one row of each class, so that every member has all the classes.
            firsts = (
                rows[np.unique(table.labels.iloc[rows], return_index=True)[1]]
                if table.classified
                else rows[:0]
            )
            rows = np.union1d(
                firsts, np.random.default_rng(number).choice(rows, recipe.max_rows, replace=False)
            )
        calls.append(joblib.delayed(_fit)(recipe.model, table.rows.iloc[rows], table.labels.iloc[rows]))
    yield from joblib.Parallel(min(workers, len(jobs)), return_as="generator")(calls)


def _fit(model: Any, rows: Any, labels: Any) -> Any:
    with ignoring_warnings():
        try:
            return clone(model).fit(rows, labels)
        except ValueError as error:
            return cause(error)


def _scored(recipe: Recipe, model: Any, table: TrainingTable, held: Indices) -> Trained:
    rows, truth = table.rows.iloc[held], table.labels.iloc[held].to_numpy()
    if not table.classified:
        rmse = metrics_for(None)["rmse"].score(ModelPredictions(model.predict(rows)), truth)
        return Trained(recipe.about, model, rmse, rmse is None or rmse >= truth.std() * (1 - 1e-6))
    probabilities, codes = model.predict_proba(rows), np.searchsorted(model.classes_, truth)
    predictions = ModelPredictions(probabilities.argmax(axis=1), probabilities)
    metrics = metrics_for(model.classes_.tolist())
    accuracy, auc = (metrics[name].score(predictions, codes) for name in ("accuracy", "auc"))
    return Trained(recipe.about, model, accuracy, (auc or 0) <= 0.5 + 1e-6)


def _meta_learner(
    chosen: list[Recipe],
    table: TrainingTable,
    seen: Indices,
    codes: Indices | None,
    say: Callable[[str], None],
) -> Any:
    """The stack's model, fitted on the members' out-of-fold outputs."""
    classes = np.unique(table.labels) if table.classified else np.zeros(1)
    fold = assign_folds(len(seen), None if codes is None else codes[seen], STACK_FOLDS)
    outputs: Floats = np.zeros((len(seen), len(chosen), len(classes)))
    jobs = [(m, f) for m in range(len(chosen)) for f in range(STACK_FOLDS)]
    models = _fit_all([(chosen[m], seen[fold != f]) for m, f in jobs], table)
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
