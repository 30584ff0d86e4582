"""The two ways to get an ensemble in Python."""

import importlib
import os
import secrets
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, get_args

import numpy as np

from ensembles.builds.alignment import roster_of, schema_of
from ensembles.builds.builder import Builder, as_member, evidence_for_output, silent
from ensembles.builds.out_of_fold import FoldColumn, Training
from ensembles.builds.table_files import Labelled
from ensembles.bundle_file import is_bundle
from ensembles.bundles.originals import InMemory, OnDisk, Original, Originals, Rows, in_pandas
from ensembles.bundles.supply import supplying
from ensembles.combiners.panel import Roster
from ensembles.data.from_frames import as_table
from ensembles.data.schema import Label, Schema
from ensembles.definition.model import parse_options
from ensembles.definition.yaml_file import read_definition
from ensembles.errors import BuildError, DefinitionError, InputError, listed, quoted
from ensembles.estimator import Estimator
from ensembles.files import is_digest
from ensembles.members import load_member, member_of
from ensembles.members.evidence import Evidence
from ensembles.members.folds import Folded, require_count
from ensembles.members.inputs.converter import Missing
from ensembles.members.member import Loading, Member
from ensembles.members.messages import naming_member
from ensembles.members.native import NativeMember
from ensembles.members.oof import oof_frame
from ensembles.members.other_versions import STACK
from ensembles.members.source import FileSource
from ensembles.members.spec import MemberSpec
from ensembles.members.warning_filters import ignoring_warnings
from ensembles.model_registry import is_address, local_path

__all__ = ["Ensemble", "build", "load"]

Ensemble = Estimator

_ROWS = "memory:rows"  # stands for the file of `data` until the ensemble is saved


def load(
    path: str | os.PathLike[str],
    *,
    imports: Sequence[str] = (),
    pickle: bool = True,
    trusted: Sequence[str] = (),
    allow: Collection[str] = (),
    progress: Callable[[str], None] | None = None,
) -> Ensemble:
    """Build a YAML definition, or open a bundle. A pickle is code: load only files that you trust.

    `imports` names the modules that define your own classes. `pickle=False` refuses pickle and joblib files.
    `trusted` names more types that skops files may hold. `allow` names the guards to let pass. `progress` is
    called with a description of each step.
    """
    definition = read_definition(path)
    import_libraries(Path(path))
    loading, progress = Loading(None, pickle, _names(imports), _names(trusted)), progress or silent
    with supplying(loading, progress) as supply:
        builder = Builder(loading, _names(allow), progress, prebuilt=supply)
        built = builder.build(definition)
        files: dict[str, Original] = dict(supply.originals())
    plain = definition.without_bundles()
    files |= {file: OnDisk(Path(file), loading.digest(file)) for file in plain.files() if not is_digest(file)}
    return Estimator.of(built, Originals(plain.to_json(), files, builder.parts, loading))


def import_libraries(definition: Path) -> None:
    """Import what building this definition will need. It runs no user's code."""
    # Loading a member would import this from deep in the call stack. At some depths CPython maps and unmaps a
    # chunk of its frame stack on every call, which makes this import 0.4 s slower.
    if not is_bundle(definition):
        with ignoring_warnings():  # This also discards the filters that the import adds.
            importlib.import_module("sklearn.base")


def build(
    members: Mapping[str, Any],
    combiner: Mapping[str, Any] | str | None = None,
    *,
    X: Any = None,
    y: Any = None,
    fold: Any = None,
    oof: Mapping[str, Any] | None = None,
    missing: Mapping[str, Missing] | None = None,
    threshold: Mapping[Label, float] | None = None,
    calibrate: bool | str | None = None,
    costs: Mapping[Label, float] | None = None,
    coverage: float | Mapping[str, Any] | None = None,
    max_error: float | None = None,
    output: str | None = None,
    clip: Sequence[float | None] | None = None,
    segments: Sequence[str] = (),
    label_delay: str | float | None = None,
    default_label: Label | None = None,
    unknown: str = "warn",
    classes: Sequence[Label] | None = None,
    allow: Collection[str] = (),
) -> Ensemble:
    """Build an ensemble from a dict of fitted models, which are left unchanged.

    A member may also be a file, an Ensemble, or a list of the models of a cross-validation. `combiner` is
    written as in a definition, except that a stack's `model` may be a fitted model.

    `X` and `y` are the definition's `data`: labelled rows that no member was trained on. They may be the
    training table if the members answer it out of fold. Then `fold` names a column of `X` or gives each row's
    fold, and `oof` maps members' names to their out-of-fold answers.

    `missing` maps the names of members that start with a DictVectorizer to that member key.

    The other arguments are the keys of a definition.
    """
    if not isinstance(members, Mapping) or not members or not all(isinstance(name, str) for name in members):
        raise DefinitionError('`members` must map names to fitted models, as in {"forest": forest}.')
    if X is None and y is not None:
        raise DefinitionError("`y` labels the rows of `X`, which is not given. Pass both.")
    if X is None and (fold is not None or oof):
        raise DefinitionError("`fold` and `oof` go row for row with `X`, which is not given. Pass it too.")
    if oof is not None and not (isinstance(oof, Mapping) and oof.keys() <= members.keys()):
        raise DefinitionError(f"`oof` must map members' names ({listed(members)}) to their answers.")
    missing = {} if missing is None else missing
    if not isinstance(missing, Mapping) or not all(
        name in members and value in get_args(Missing) for name, value in missing.items()
    ):
        raise DefinitionError(f'`missing` must map members\' names ({listed(members)}) to "nan" or "absent".')
    X, column = _fold_apart(X, fold)
    meta_learner = combiner.get("model") if isinstance(combiner, Mapping) else None
    if isinstance(combiner, Mapping):
        combiner = {**combiner, **({} if meta_learner is None else {"model": type(meta_learner).__name__})}
    options = parse_options(
        {
            "combiner": combiner or "vote",
            "threshold": _by_class_name(threshold),
            "calibrate": calibrate,
            "costs": _by_class_name(costs),
            "coverage": coverage,
            "max_error": max_error,
            "output": output,
            "clip": clip,
            "segments": list(_names(segments)),
            "label_delay": label_delay,
            "default_label": default_label.item() if isinstance(default_label, np.generic) else default_label,
            "unknown": unknown,
            "classes": None
            if classes is None
            else [c.item() if isinstance(c, np.generic) else c for c in classes],
            "allow": list(_names(allow)),
        }
    )
    assert options.combiner
    evidence, models = evidence_for_output(_evidence(in_pandas(X), y), options.output), _Models(options.allow)
    keys = {name: {"missing": missing[name]} if name in missing else {} for name in members}
    roster = roster_of(
        {n: models.member(n, model, evidence, keys[n]) for n, model in members.items()},
        options.classes,
    )
    schema = schema_of(roster)
    labelled = None if X is None else _labelled(X, y, schema, roster)
    builder = Builder(Loading())
    load_model = cache(lambda _: models.member(STACK, meta_learner, Evidence(), {}))
    answers = {n: models.oof(n, roster.members[roster.names.index(n)], a) for n, a in (oof or {}).items()}
    training = Training(column, {(name,): frame.copy for name, frame in answers.items()})
    built = builder.finish(
        builder.fit_data(roster, schema, options, labelled, load_model, training), options.combiner, options
    )

    definition = options.model_dump(mode="json", exclude_defaults=True)
    definition["members"] = {name: models.specs[name] for name in members}
    definition["combiner"] = options.combiner.map_files(lambda _: models.specs[STACK]["path"]).written()
    if labelled:
        rows = models.files[_ROWS] = Rows.of(X, y, labelled, roster.classes, column)
        definition["data"] = {"path": _ROWS, "target": rows.target, "fold": rows.fold and rows.fold.name}
    parts = {member.key: member for member in roster.members}
    return Estimator.of(built, Originals(definition, models.files, parts, Loading()))


@dataclass
class _Models:
    """Makes the members of `build`, and notes where each came from, for saving."""

    allow: Collection[str]
    files: dict[str, Original] = field(default_factory=dict)
    specs: dict[str, dict[str, Any]] = field(default_factory=dict)  # by name, with the keys of `files`

    def member(self, name: str, model: Any, evidence: Evidence, keys: dict[str, Any]) -> Member:
        if not isinstance(model, list | tuple) or hasattr(model, "predict"):
            member, reference = self._model(name, model, evidence, keys)
            self.specs[name] = {"path": reference, **keys}
            return member
        with naming_member(name):
            require_count(len(model))
        found = [self._model(name, each, evidence, keys) for each in model]
        self.specs[name] = {"folds": [reference for _, reference in found], **keys}
        with naming_member(name):
            return Folded.of([member for member, _ in found])

    def oof(self, name: str, member: Member, answers: Any) -> Any:
        with naming_member(name):
            frame = oof_frame(in_pandas(answers), member)
        reference = self.specs[name]["oof"] = f"memory:oof:{secrets.token_hex(16)}"
        self.files[reference] = Rows(frame, None, None, None)
        return frame

    def _model(self, name: str, model: Any, evidence: Evidence, keys: dict[str, Any]) -> tuple[Member, str]:
        """The member, and its key in `files`."""
        if is_address(model):
            model = local_path(model)
        if isinstance(model, str | os.PathLike) and is_bundle(Path(model)):
            model = load(model, allow=self.allow)
        if isinstance(model, str | os.PathLike):
            path = os.path.abspath(model)  # noqa: PTH100
            member = load_member(name, MemberSpec(path=path, **keys), Loading(), evidence, self.allow)
            self.files[path] = OnDisk(Path(path), member.digest)
            return member, path
        if isinstance(model, Ensemble):
            if keys:
                raise DefinitionError(f"{quoted(name)} is built already. Give `missing` where you build it.")
            member = as_member(model.built.ensemble, secrets.token_hex(32))
            self.files |= model.originals.files
        else:
            member = member_of(name, model, rows=evidence.data, labels=evidence.labels, keys=keys)
        reference = f"memory:{member.key}"
        self.files[reference] = InMemory(
            name, member.key, model if isinstance(member, NativeMember) else None
        )
        if not isinstance(member, NativeMember):
            return member, reference
        readings = {each.subject: each.value for each in member.readings if each.value is not None}
        source = FileSource(reference, readings=readings | keys | {"before": ()})
        return member.with_steps(member.steps, source=source), reference


def _fold_apart(rows: Any, fold: Any) -> tuple[Any, FoldColumn | None]:
    """`X` without its column of folds, and that column."""
    if fold is None:
        return rows, None
    name = "fold"
    if isinstance(fold, str):
        name, frame = fold, in_pandas(rows)
        if name not in getattr(frame, "columns", ()):
            raise DefinitionError(f"`X` has no column {quoted(name)}. Give `fold` a column, or an array.")
        rows, fold = frame.drop(columns=name), frame[name]
    if np.shape(fold) != (count := rows.shape[0] if hasattr(rows, "shape") else len(rows),):
        raise DefinitionError(f"`fold` must have the fold of each of the {count:,} rows of `X`.")
    try:
        return rows, FoldColumn.of(name, fold)
    except InputError as error:
        raise BuildError(f"`fold` cannot be used. {error}", code=error.code, row=error.row) from None


def _by_class_name(table: Mapping[Label, float] | None) -> dict[str, float] | None:
    return {str(label): value for label, value in table.items()} if isinstance(table, Mapping) else table


def _names(given: Collection[str] | None) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given or ())


def _evidence(rows: Any, labels: Any) -> Evidence:
    if not hasattr(rows, "iloc") or rows.ndim != 2:
        return Evidence()
    import pandas as pd

    # Labels that do not fit the rows are reported later, when they are read for the combiner.
    fits = labels is not None and np.size(labels) == len(rows)
    return Evidence(rows, pd.Series(np.ravel(labels)) if fits else None)


def _labelled(rows: Any, labels: Any, schema: Schema, roster: Roster) -> Labelled:
    from ensembles.tables import encode_labels

    try:
        table = as_table(schema, rows)
        if labels is not None and len(labels) != len(table):
            raise InputError(
                f"`X` has {len(table):,} rows and `y` has {len(labels):,}. Give one label for each."
            )
        return table, None if labels is None else encode_labels(labels, roster.classes)
    except InputError as error:
        fault = f"`X` and `y` cannot be used. {error}"
        raise BuildError(fault, code=error.code, row=error.row, column=error.column) from None
