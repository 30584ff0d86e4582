"""Builds a definition: loads its members, reads `data`, runs the members on it, and assembles the rest."""

import hashlib
import json
import warnings
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, TypeVar

import numpy as np

from ensembles.builds import guards
from ensembles.builds.alignment import roster_of, schema_of, with_typical
from ensembles.builds.assembly import Built, assemble, member_scores
from ensembles.builds.leaks.findings import find_leaks
from ensembles.builds.opened import Opened, OpenedOptions
from ensembles.builds.opening import open_fitted
from ensembles.builds.out_of_fold import NOT_TRAINED, OutOfFold, Training, check_keys
from ensembles.builds.prebuilt import NOTHING_PREBUILT, Position, Prebuilt, as_built
from ensembles.builds.promises import check_nestable
from ensembles.builds.table_files import Labelled, TableFiles, in_member
from ensembles.bundle_file import original_of, split_reference
from ensembles.combiners.combiner import CombinerOptions
from ensembles.combiners.fit_data import FitData, sample_rows
from ensembles.combiners.panel import Roster
from ensembles.combiners.vote import VoteOptions
from ensembles.data.from_rows import from_rows
from ensembles.data.schema import Schema
from ensembles.data.table import Table
from ensembles.decisions.threshold import threshold_of
from ensembles.definition.model import Data, Definition, EnsembleOptions, references_of
from ensembles.ensemble import Ensemble, Nested
from ensembles.errors import BuildError, InputError, LeakWarning, MemberError, quoted
from ensembles.members import load_folds, load_member, member_key
from ensembles.members.evidence import Evidence
from ensembles.members.member import Loading, Member
from ensembles.members.other_versions import STACK
from ensembles.members.outputs import Outputs
from ensembles.members.postprocess import INVERSES
from ensembles.members.spec import MemberSpec

# Beyond these, a seeded sample of `data` is used: more rows would change nothing that is learned.
MAX_DATA_ROWS = 200_000
MAX_DATA_CELLS = 50_000_000  # rows by members by classes

Part = TypeVar("Part", Member, Opened)
Progress = Callable[[str], None]


def silent(step: str) -> None:
    """The `progress` of a build that nobody watches."""


@dataclass
class Builder:
    """A part is what is stored as one file: a member, or a model opened by `from`.

    `reuse` gives a part that an earlier build made, by its key, and `prebuilt` one that a bundle holds.
    `parts` collects those of this build.
    """

    loading: Loading
    allow: Collection[str] = ()
    progress: Progress = silent
    reuse: Callable[[str], Any] = lambda key: None
    prebuilt: Prebuilt = NOTHING_PREBUILT
    parts: dict[str, Member | Opened] = field(default_factory=dict)
    within: Position = ()  # of the nested member that is being built
    outer_data: Data | None = None  # the evidence for a nested ensemble without `data` of its own
    outer_output: str | None = None  # the `output` that is applied to a nested ensemble's answers

    @property
    def tables(self) -> TableFiles:
        return TableFiles(self.loading, self.prebuilt)

    def build(self, definition: Definition, live: Schema | None = None, known: Collection[str] = ()) -> Built:
        """`live` is the live version's schema, and `known` the names of members that the guards may skip."""
        bundled = self.prebuilt.ensemble(definition, {*self.allow, *definition.allow})
        fit_data, options = self.prepare(definition, bundled)
        if bundled:
            return as_built(bundled, fit_data, options, live)
        return self.finish(fit_data, options, definition, live, known)

    def prepare(
        self, definition: Definition, bundled: Ensemble | None = None
    ) -> tuple[FitData, CombinerOptions]:
        """All of a build that comes before the combiner is learned. `bundled` has its classes and inputs."""
        data, allow = definition.data, {*self.allow, *definition.allow}
        shown = data or self.outer_data
        output = definition.output or (None if data else self.outer_output)
        check_keys(definition, has_data=bool(shown))
        evidence = cache(lambda: evidence_for_output(self.tables.evidence(shown), output))
        # A part whose reading depends on `data` is stored under a key that ends with this.
        on_data = _hash(
            shown
            and [self._digest(original_of(shown.path)), shown.target, *filter(None, [shown.fold, output])]
        )
        written = definition.without_bundles().combiner
        options: CombinerOptions = written or VoteOptions(kind="vote")
        if spec := definition.from_:
            if definition.classes:
                raise BuildError("With `from`, rename the classes in `from: {path: FILE, classes: […]}`.")
            opened = self._part(
                f"from-{self._key(spec, self.within)}",
                on_data,
                "Opening `from`",
                lambda: self.prebuilt.opened(spec, allow) or self._open(spec, evidence(), allow),
            )
            if isinstance(opened.combines, Member):
                opened.combines.warm(self.loading)  # A reused native meta-learner is not loaded yet.
            roster, schema = opened.roster, opened.schema
            options = written or OpenedOptions(opened=opened)
        else:
            members = {
                n: self._member(n, member, (shown, output), on_data, evidence, allow)
                for n, member in definition.members.items()
            }
            roster = roster_of(members, definition.classes)
            schema = schema_of(roster)
        if bundled:
            roster, schema = replace(roster, classes=bundled.classes), bundled.schema
        labelled, training = None, NOT_TRAINED
        if data:
            self.progress("Reading `data`")
            labelled, training = self.tables.data(definition, schema, roster)
        return self.fit_data(
            roster,
            schema,
            definition,
            labelled,
            lambda _: self._load_meta_learner(definition, allow),
            replace(training, is_checked=bool(bundled)),
        ), options

    def fit_data(
        self,
        roster: Roster,
        schema: Schema,
        ensemble_options: EnsembleOptions,
        labelled: Labelled | None,
        load_model: Callable[[str], Member] | None,
        training: Training = NOT_TRAINED,
    ) -> FitData:
        for name, member in zip(roster.names, roster.members, strict=True):
            if not member.compiled:
                self.progress(f"Starting member {quoted(name)}")
            try:
                member.warm(self.loading)
            except MemberError as error:
                error.member = name
                raise
        threshold = threshold_of(ensemble_options.threshold, roster.classes)
        table, labels = labelled or (from_rows(schema, [schema.example]), None)
        rows = len(table)
        sample = sample_rows(rows, most_rows(roster))
        if labelled:
            if not rows:
                raise BuildError("`data` has no rows. Add some, or leave it out.", code="too_few_rows")
            try:
                table.refuse_gaps()
            except InputError as error:
                raise BuildError(f"In `data`: {error}", code="missing_key") from None
            schema = with_typical(schema, table)
            if len(sample) < rows:
                table, labels = table[sample], None if labels is None else labels[sample]
        self.progress("Running the members")
        outputs = _run_members(roster, table, is_data=bool(labelled))
        fold = training.column.folds[sample] if training.column else None
        fit_data = FitData(roster, schema, threshold, outputs, labels, bool(labelled), load_model, fold=fold)
        fit_data = fit_data.with_steps(ensemble_options)
        allow = {*self.allow, *ensemble_options.allow}
        finder = OutOfFold(training, rows, sample, ensemble_options.combiner, "leaked_data" not in allow)
        outputs, trained = finder.outputs(roster, outputs, fit_data.labels)
        guards.enforce("leaked_data", finder.fault, allow)
        return replace(
            fit_data, outputs=outputs, trained=trained, served=fit_data.outputs if trained else None
        )

    def finish(
        self,
        fit_data: FitData,
        options: CombinerOptions,
        ensemble_options: EnsembleOptions,
        live: Schema | None = None,
        known: Collection[str] = (),
    ) -> Built:
        scores, allow = member_scores(fit_data), {*self.allow, *ensemble_options.allow}
        # The learners of AdaBoost are weak by design.
        if not (isinstance(ensemble_options, Definition) and ensemble_options.from_):
            guards.enforce("weak_member", guards.weak_member(fit_data, scores, known), allow)
        leaks = find_leaks(fit_data, fit_data.roster.names if "leaked_data" in allow else known)
        # Where nothing is learned, a leak makes only the scores wrong, and not the answers.
        if options.learns or fit_data.steps.learned:
            guards.enforce("leaked_data", guards.leaked_data(leaks), allow)
        self.progress("Learning the combiner" if options.learns else "Making the combiner")
        built = assemble(fit_data, options, ensemble_options, scores, live)
        for message in leaks.warnings:
            built.ensemble.description.setdefault("warnings", []).append(message)
            warnings.warn(message, LeakWarning, stacklevel=3)
        return built

    def _part(self, key: str, on_data: str, step: str, make: Callable[[], Part]) -> Part:
        keys = key, f"{key}-{on_data}"
        part: Part | None = next(filter(None, (self.parts.get(k) or self.reuse(k) for k in keys)), None)  # type: ignore[assignment]
        if part is None:
            self.progress(step)
            part = make()
        self.parts[keys[part.depends_on_data]] = part
        return part

    def _member(
        self,
        name: str,
        spec: MemberSpec | Definition,
        outer: tuple[Data | None, str | None],
        on_data: str,
        evidence: Callable[[], Evidence],
        allow: Collection[str],
    ) -> Member:
        position = (*self.within, name)
        spec = spec if isinstance(spec, Definition) else spec.without_oof()

        def make() -> Member:
            if member := self.prebuilt.member(position, spec, allow, lambda: self.tables.expect(name, spec)):
                return member
            if isinstance(spec, Definition):
                with in_member(name):
                    inner = replace(
                        self, parts={}, within=position, outer_data=outer[0], outer_output=outer[1]
                    )
                    member = as_member(inner.build(spec).ensemble, key)
                depends = not spec.data and any(part.depends_on_data for part in inner.parts.values())
                return replace(member, depends_on_data=depends)
            with in_member(name):
                found = spec.map_files(self.prebuilt.file)
            shown = replace(evidence(), expect=self.tables.expect(name, spec))
            return (load_folds if spec.folds else load_member)(name, found, self.loading, shown, allow)

        with in_member(name):
            key = self._key(spec, position)
        return self._part(key, on_data, f"Building member {quoted(name)}", make)

    def _open(self, spec: MemberSpec, evidence: Evidence, allow: Collection[str]) -> Opened:
        evidence = replace(evidence, expect=self.tables.expect("from", spec))
        return open_fitted(spec.map_files(self.prebuilt.file), self.loading, evidence, allow)

    def _key(self, spec: MemberSpec | Definition, position: Position) -> str:
        if any(split_reference(reference)[0] for reference in references_of(spec)):
            # The digests of a bundle's originals are only its claims. This key covers the bundle's own
            # digest, so that no build of the real files ever reuses what the bundle holds for them. It
            # covers the position too, since a bundle may hold two models for one original and the same keys.
            return _hash(["bundled", position, spec.model_dump_json(exclude_unset=True)])
        if isinstance(spec, MemberSpec):
            return member_key(spec, self.loading)
        return _hash(spec.map_files(self._digest).to_json())

    def _digest(self, file: str) -> str:
        """A file that cannot be read keeps its name, and is reported by whatever reads it."""
        with suppress(BuildError):
            return self.loading.digest(file)
        return file

    def _load_meta_learner(self, definition: Definition, allow: Collection[str]) -> Member:
        self.progress("Building the stack's model")
        file = definition.combiner.fitted_model if definition.combiner else None
        assert file
        return self.prebuilt.meta_learner(file, allow) or load_member(
            STACK, MemberSpec(path=self.prebuilt.file(file)), self.loading, allow=allow
        )


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def most_rows(roster: Roster) -> int:
    """Of a longer `data`, a build uses a sample of this size."""
    return min(MAX_DATA_ROWS, max(1000, MAX_DATA_CELLS // (len(roster) * roster.width)))


def evidence_for_output(evidence: Evidence, output: str | None) -> Evidence:
    """Readings are judged against the labels that the members were trained on."""
    if not output or evidence.labels is None or evidence.labels.dtype.kind not in "iuf":
        return evidence
    with np.errstate(all="ignore"):  # A target without a logarithm is reported when `data` is read.
        labels = INVERSES[output](evidence.labels.astype(float))
    return replace(evidence, labels=labels.where(np.isfinite(labels)))


def _run_members(roster: Roster, table: Table, *, is_data: bool) -> Outputs:
    """Every member's outputs for `data`, or for the example row."""
    outputs = Outputs(table)
    for name, member in zip(roster.names, roster.members, strict=True):
        try:
            outputs.of(member)
        except (InputError, MemberError) as error:
            error.member = name
            raise _cannot_answer(error, is_data=is_data) from None
    return outputs


def _cannot_answer(error: InputError | MemberError, *, is_data: bool) -> BuildError:
    where, fix = "`data`", ""
    if not is_data:
        where = "the example row, which is made from the members' own typical values"
        fix = " Add `data`, from which a better one is made."
    if error.code == "not_a_number":
        fix = " If the member was trained on encoded categories, list its encoder under `before`."
    fault = f"A member cannot answer {where}. {error}{fix}"
    return BuildError(fault, code=error.code, row=error.row, column=error.column, member=error.member)


def as_member(ensemble: Ensemble, key: str) -> Member:
    check_nestable(ensemble)
    pairs = zip(ensemble.names, ensemble.members, strict=True)
    native = next((f"its member {quoted(name)} is not: {m.why}" for name, m in pairs if not m.compiled), None)
    return Nested(
        key=_hash([key, [member.key for member in ensemble.members]]),
        revision=min(member.revision for member in ensemble.members),
        digest=f"sha256:{key}",
        type=f"{ensemble.description['combiner']['kind']} of {len(ensemble.names)} members",
        schema=ensemble.schema,
        classes=ensemble.classes,
        gives="numbers" if ensemble.is_regression else "probabilities",
        why=None if ensemble.compiled else native or "its combiner's model is not",
        cost=ensemble.cost,
        readings=tuple(
            replace(each, words=f"has a member {quoted(name)} that {each.words}")
            for name, member in zip(ensemble.names, ensemble.members, strict=True)
            for each in member.readings
        ),
        ensemble=replace(ensemble, description={}, reference=None),
    )
