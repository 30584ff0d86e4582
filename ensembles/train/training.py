"""Trains the members within a time limit, and writes them with their definition."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ensembles.builds.assembly import member_scores
from ensembles.builds.builder import silent
from ensembles.builds.guards import weak_member
from ensembles.builds.scores import Scores
from ensembles.combiners.fit_data import MIN_ROWS, FitData
from ensembles.data.schema import fold_name
from ensembles.definition.yaml_file import line_of
from ensembles.errors import VotaryError, quoted
from ensembles.train.budget import budget_for
from ensembles.train.columns import TrainingTable
from ensembles.train.combining import chosen_keys, fit_data_of, warm
from ensembles.train.cross_validation import FOLDS, NO_FOLD, CrossValidation, Trained
from ensembles.train.recipes import recipes


@dataclass(frozen=True)
class TrainedEnsemble:
    members: dict[str, Trained]
    member_scores: dict[str, Scores]
    keys: dict[str, Any]  # of the definition, beside `members` and `data`
    scores: Scores  # the ensemble's own, out of fold


def train(
    table: TrainingTable,
    out: Path,
    *,
    seconds: float,
    deadline: float,
    stack: bool,
    say: Callable[[str], None],
    progress: Callable[[str], None] = silent,
) -> TrainedEnsemble:
    """Write the definition `out`, and its files in a folder of the same name beside it.

    `seconds` is the whole budget, from which the rows and the learning rates follow. `deadline` is its end,
    by `time.monotonic`.
    """
    warm(table.width)
    table, hurry, deadline = budget_for(table, seconds, deadline, say)
    validation = CrossValidation(table, deadline, say, progress)
    scored = validation.fold != NO_FOLD
    if np.bincount(validation.fold[scored], minlength=FOLDS).min() < MIN_ROWS / FOLDS:
        raise VotaryError("The table has too few rows of each class to score. Add rows.", code="too_few_rows")
    out.parent.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=out.parent).close()  # A folder that is read-only should not waste a training.
    say(f"Training on {len(table.rows):,} rows, in {FOLDS} folds.")
    tried = recipes(table, hurry)
    members = validation.members(tried)
    if not members:
        raise VotaryError("No member could be trained on this table.", code="bad_table")
    if validation.hurried:
        say("The time limit cut the training short. A longer --time may give a better ensemble.")
    progress("Choosing the combiner")

    def fit_data() -> FitData:
        answers = {name: member.answers for name, member in members.items()}
        return replace(fit_data_of(answers, table.codes[scored]), fold=validation.fold[scored])

    every = fit_data()
    found, allow = member_scores(every), {}
    by_member = dict(zip(members, found, strict=True))
    weak = [name for name in members if weak_member(every, found, {*members} - {name})]
    if len(weak) == len(members):
        say("No member does better than a constant. The columns may say nothing about the target.")
        allow = {"allow": ["weak_member"]}
    else:
        for name in weak:
            say(f"Left out the member {quoted(name)}, which does no better than a constant.")
            del members[name], by_member[name]
    keys, scores = chosen_keys(fit_data(), stack, say)
    training = TrainedEnsemble(members, by_member, keys | allow, scores)
    progress("Writing the files")
    for name in tried.keys() - members.keys():  # An earlier result may have had these.
        for file in _files(name):
            (out.with_suffix("") / file).unlink(missing_ok=True)
    _write(training, validation, out)
    return training


def _files(member: str) -> list[str]:
    return [f"{member}-{fold + 1}.joblib" for fold in range(FOLDS)]


def _write(training: TrainedEnsemble, validation: CrossValidation, out: Path) -> None:
    table, folder, lines = validation.table, out.with_suffix(""), ["members:"]
    folder.mkdir(exist_ok=True)
    for name, member in training.members.items():
        for file, saved in zip(_files(name), member.files, strict=True):
            (folder / file).write_bytes(saved)
        keys: dict[str, Any] = {"folds": [f"{out.stem}/{file}" for file in _files(name)]}
        if member.recipe.on_codes and table.classes:
            keys["classes"] = table.classes
        lines.append(f"  {line_of(name, keys)}")
    target, fold = table.labels.name, "fold"
    while fold in map(fold_name, [*table.rows, target]):
        fold += "s"
    data = table.rows.assign(**{target: table.labels, fold: validation.fold + 1})[validation.fold != NO_FOLD]
    data.attrs = {}  # They describe the file that was read, and pandas would write them into this one.
    data.to_parquet(folder / "data.parquet", index=False)
    keys = {"data": {"path": f"{out.stem}/data.parquet", "target": target, "fold": fold}, **training.keys}
    out.write_text("\n".join([*lines, *(line_of(*pair) for pair in keys.items()), ""]), encoding="utf-8")
