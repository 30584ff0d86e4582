"""The checks of the stored kinds that hold the others: schemas, tables, members and ensembles.

Each may assume that its fields have their types, and that the parts inside it have passed their own checks.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, get_type_hints

import numpy as np

from ensembles.builds.opened import Learner, Opened
from ensembles.combiners.panel import Roster
from ensembles.combiners.vote import Vote
from ensembles.data.from_rows import from_rows
from ensembles.data.held_out import HeldOut
from ensembles.data.reference import Histogram, Reference
from ensembles.data.schema import Input, Label, Labels, Schema
from ensembles.data.table import Table
from ensembles.engine.bounds import AnswerBounds, Budget
from ensembles.engine.flow import FlowColumn
from ensembles.ensemble import Ensemble, Nested
from ensembles.errors import quoted
from ensembles.explain.by_feature import BACKGROUND_ROWS
from ensembles.files import is_digest
from ensembles.flaws import Flaw, require, require_float_type, require_shape, require_within
from ensembles.members.compiled import CompiledMember
from ensembles.members.folds import MAX_FOLDS, Folded
from ensembles.members.inputs.converter import InputConverter
from ensembles.members.inputs.dtypes import Dtype
from ensembles.members.inputs.notebook_steps import Dummies
from ensembles.members.kept_answers import KeptAnswers
from ensembles.members.member import Member
from ensembles.members.native import NativeMember
from ensembles.members.postprocess import TRANSFORMS
from ensembles.members.readings import Chosen
from ensembles.members.source import FileSource

Check = TypeVar("Check", bound=Callable[[Any, Budget], None])

MAX_COST = 1e15
MAX_DTYPE_NAME = 200
MAX_COUNT = 2**48  # of the rows that a reference summarises, so that no sum of counts overflows

CHECKS: dict[type, Callable[[Any, Budget], None]] = {}
# The kinds that are sound with any values of their fields' types.
PLAIN = (Chosen, FlowColumn)


def _check(check: Check) -> Check:
    """Register a check for the class that annotates its first parameter."""
    CHECKS[next(iter(get_type_hints(check).values()))] = check
    return check


def _finite(labels: Sequence[Label | None]) -> bool:
    return all(math.isfinite(label) for label in labels if isinstance(label, float))


def _require_classes(classes: tuple[Label, ...] | None) -> None:
    distinct = classes is None or (0 < len(classes) == len(set(classes)) and _finite(classes))
    require(distinct, "its classes are not distinct labels")


def _require_inputs(member: Member, schema: Schema, budget: Budget) -> None:
    if member.schema.key != schema.key:
        budget.spend_once(len(schema))
        member.schema.locate(schema.names)


@_check
def _input(column: Input, _: Budget) -> None:
    require(_finite([column.example]), "an input's typical value is not finite")
    require(not column.verbatim or column.kind in ("any", "category"), "an input of this kind keeps no cells")
    numbers = not any(isinstance(category, str) for category in column.categories)
    require(numbers or column.kind != "number", "a number input has text for a category")


@_check
def _schema(schema: Schema, _: Budget) -> None:
    require(0 < len(schema) == len(set(schema.names)), "its inputs do not have distinct names")


@_check
def _table(table: Table, _: Budget) -> None:
    require_shape(table.values, (None, len(table.schema)), "a table's values")
    is_text = np.array([isinstance(word, str) for word in table.words], dtype=bool)
    for j in table.schema.coded:
        column, codes = table.schema.inputs[j], table.values[:, j]
        codes = codes if column.kind == "text" else codes[~np.isnan(codes)]
        known = 0 if column.kind == "text" else len(column.categories)
        require_within(codes, -len(table.words), known, "a table's codes")
        require((codes == np.floor(codes)).all(), "a table's codes are not whole numbers")
        require(column.kind != "text" or is_text[-1 - codes.astype(np.intp)].all(), "a text is a number")


@_check
def _histogram(histogram: Histogram, _: Budget) -> None:
    edges, counts, categories = histogram.edges, histogram.counts, histogram.categories
    require_shape(edges, (None if categories is None else 0,), "a histogram's edges")
    require_shape(counts, (len(edges) + 1 if len(edges) else None,), "a histogram's counts")
    require_within(np.append(counts, histogram.missing), 0, MAX_COUNT, "a histogram's counts")
    require_shape(sizes := np.array(histogram.sizes, dtype=np.float64), (3,), "a histogram's sizes")
    require_within(sizes, 0, MAX_COUNT, "a histogram's sizes")
    require(histogram.typical_size is None or histogram.typical_size > 0, "a typical size is not positive")


@_check
def _reference(reference: Reference, _: Budget) -> None:
    require(0 < reference.rows < MAX_COUNT, "its summary of `data` has no rows")
    require(reference.rmse is None or reference.rmse >= 0, "its error on `data` is negative")


@_check
def _held_out(held: HeldOut, _: Budget) -> None:
    require_shape(held.rows, (held.rows.size or 1,), "the hashes of `data`")
    require(held.answers is None or held.answers.shape == held.rows.shape, "a row of `data` has no answer")


def _member(member: Member, *, compiled: bool) -> None:
    # Callers decide by `compiled` whether a member's own file is opened, so it must be true to the class.
    require(member.compiled == compiled, "a member misstates whether it is compiled")
    require(
        member.is_regression == (member.gives == "numbers"), "a member's classes do not fit what it gives"
    )
    require(0 <= member.cost < MAX_COST, "a member's cost is out of range")
    _require_classes(member.classes)


def _require_answers(member: CompiledMember | NativeMember, answer: AnswerBounds | None) -> None:
    """`answer` bounds what the member's model gives, if that is compiled."""
    require(not member.output or member.output in TRANSFORMS, "a member's `output` is unknown")
    if answer is not None:
        require(answer.votes is None or not member.is_regression, "a regressor gives labels")
        require_fitting(member, answer.values.width, answer.classes)


def require_fitting(member: Member, width: int, voted: int) -> None:
    """The member's values have this width, and its votes are among its first `voted` classes."""
    classes = len(member.classes or [None])
    fits = {
        "numbers": width == 1,
        "probabilities": width == classes,
        "scores": width > 1 or classes == 2,
        "labels": True,
    }
    require(fits[member.gives] and voted <= classes, "a member's answers do not fit its classes")


@_check
def _compiled(member: CompiledMember, budget: Budget) -> None:
    _member(member, compiled=True)
    _require_answers(member, member.program.audit(member.schema, budget))


@_check
def _native(member: NativeMember, budget: Budget) -> None:
    _member(member, compiled=False)
    require(member.source, "a native member has no file")
    example = member.example
    require(len(example) == 1 and example.schema.names == member.schema.names, "a member has no example row")
    require(
        len(member.feed.names) == len(member.schema), "a native member is fed other columns than it takes"
    )
    require(
        not member.kept or member.kept.rows.schema.names == member.schema.names, "a member kept other rows"
    )
    require(len(member.labels) in (0, len(member.classes or ())), "a member's labels do not fit its classes")
    require(member.cut >= 0 and not (member.front and member.back), "a member is cut in two places")
    if member.front:
        member.front.audit(member.schema, budget)
    _require_answers(member, member.back.audit(budget) if member.back else None)


@_check
def _feed(feed: InputConverter, _: Budget) -> None:
    columns = 0 if feed.form == "records" else len(feed.names)
    require(len(feed.holdings) == columns and len(feed.dtypes) in (0, columns), "a column lacks its type")
    require_float_type(feed.dtype)


@_check
def _dtype(dtype: Dtype, _: Budget) -> None:
    unknown = f"{quoted(dtype.name)} is not a type of column"
    # pandas takes what follows "dateutil/" for the path of a time zone's file.
    require(len(dtype.name) <= MAX_DTYPE_NAME and "dateutil/" not in dtype.name, unknown)
    try:
        found = dtype.pandas
    except Exception:  # each of pandas' extension types has errors of its own
        raise Flaw(unknown) from None
    # NumPy's other kinds, such as "U999999999", state how much memory a cell takes.
    require(not isinstance(found, np.dtype) or found.kind in "biufcmMO", unknown)
    require(dtype.rounded in (None, "float16", "float32"), "a column is rounded to an unknown type")


@_check
def _kept(kept: KeptAnswers, _: Budget) -> None:
    require_shape(kept.values, (len(kept.rows), None), "a member's kept answers")
    require(kept.votes is None or kept.votes.shape == (len(kept.rows),), "a member's kept answers lack votes")


@_check
def _file(source: FileSource, _: Budget) -> None:
    require(
        all(map(is_digest, (source.file, *source.before))), "a member names a file by other than its digest"
    )
    require((source.fold or 0) >= 0, "a fold model has no place in its file")


@_check
def _dummies(dummies: Dummies, _: Budget) -> None:
    sources = {dummies.made[name][0] if name in dummies.made else name for name in dummies.names}
    require(sources <= set(dummies.feature_names_in_), "a dummy column has no source")


@_check
def _learner(learner: Learner, _: Budget) -> None:
    require(learner.index >= 0, "a learner has no place in its ensemble")


@_check
def _nested(member: Nested, _: Budget) -> None:
    inner = member.ensemble
    _member(member, compiled=inner.compiled)
    same = member.classes == inner.classes and member.schema.key == inner.schema.key
    require(same and member.gives in ("numbers", "probabilities"), "a member differs from the ensemble in it")
    require(not inner.abstains, "a nested ensemble may abstain")


@_check
def _folded(member: Folded, budget: Budget) -> None:
    models = member.models
    _member(member, compiled=all(model.compiled for model in models))
    plain = all(isinstance(model, CompiledMember | NativeMember) for model in models)
    require(plain and 2 <= len(models) <= MAX_FOLDS, "a member's folds are not a list of models")
    for model in models:
        _require_inputs(model, member.schema, budget)
        classes = model.classes == member.classes or (
            member.gives != "scores" and {*(model.classes or ())} <= {*(member.classes or ())}
        )
        require(model.gives == member.gives and classes, "a member differs from its fold models")


@_check
def _roster(roster: Roster, _: Budget) -> None:
    names, members = roster.names, roster.members
    require(0 < len(members) == len(names) == len(set(names)), "its members do not have distinct names")
    _require_classes(roster.classes)
    labels = Labels(roster.classes or ())
    by_key: dict[str, Member] = {}
    for member in members:
        # Members with one key share their outputs.
        other = by_key.get(member.key)
        if other is not member:
            alike = not other or (other.classes, other.gives) == (member.classes, member.gives)
            require(alike, "different members have the same key")
            require(member.is_regression == roster.is_regression, "its members are for different tasks")
            known = all(labels.find(label) is not None for label in member.classes or ())
            require(known, "a member has a class that its ensemble lacks")
            by_key[member.key] = member


@_check
def _opened(opened: Opened, budget: Budget) -> None:
    for member in opened.roster.members:
        _require_inputs(member, opened.schema, budget)
    if isinstance(opened.combines, Vote):
        opened.combines.audit(opened.roster, opened.schema)


@_check
def _ensemble(ensemble: Ensemble, budget: Budget) -> None:
    roster, schema, background = ensemble.roster, ensemble.schema, ensemble.background
    require_shape(ensemble.baselines, (len(roster), roster.width), "the members' baselines")
    for member in roster.members:
        _require_inputs(member, schema, budget)
    ensemble.combiner.audit(roster, schema)
    if ensemble.decisions:
        ensemble.decisions.audit(roster.classes, len(roster))
    if ensemble.threshold is not None:
        chosen, least = ensemble.threshold
        require(roster.width == 2 and chosen in (0, 1) and 0 <= least <= 1, "its threshold is out of range")
    alike = background.schema.key == schema.key and all(
        background.schema.inputs[j].categories == schema.inputs[j].categories for j in schema.coded
    )
    require(alike, "its background rows have other inputs than it takes")
    require(0 < len(background) <= BACKGROUND_ROWS, f"it must have 1 to {BACKGROUND_ROWS} background rows")
    from_rows(schema, [schema.example])  # This refuses a typical value that does not suit its input.
    if ensemble.reference:
        _require_summary(ensemble.reference, ensemble)
    if (held := ensemble.held_out) and held.answers is not None:
        kind = "f" if roster.is_regression else "i"
        require(held.answers.dtype.kind == kind, "its out-of-fold answers are for another task")
        if not roster.is_regression:
            require_within(held.answers, -1, roster.width, "its out-of-fold answers")
            shape = None if held.probabilities is None else held.probabilities.shape
            require(shape == (len(held.rows), roster.width), "its out-of-fold answers lack probabilities")


def _require_summary(reference: Reference, ensemble: Ensemble) -> None:
    columns = {column.name: column for column in ensemble.schema.inputs if column.kind != "text"}
    require(reference.inputs.keys() <= columns.keys(), "its summary of `data` has other inputs than it takes")
    for name, histogram in reference.inputs.items():
        column = columns[name]
        if column.kind == "number" or column.categories:
            _require_bins(histogram, None if column.kind == "number" else column.categories)
        elif not len(histogram.edges):
            require(
                len(histogram.counts) == len(histogram.categories or ()) + 1, "a histogram lacks categories"
            )
    _require_bins(reference.answers, ensemble.classes)
    if unseen := reference.out_of_fold_answers:
        require_shape(unseen.counts, reference.answers.counts.shape, "the counts of out-of-fold answers")
    if reference.labels is not None:
        require_shape(reference.labels, (len(ensemble.classes or ()),), "the classes' shares")
        require_within(reference.labels, 0, 1 + 1e-9, "the classes' shares")


def _require_bins(histogram: Histogram, labels: tuple[Label, ...] | None) -> None:
    """Numbers are counted between edges, and labels in a bin for each and one for the unknown."""
    by_label = not len(histogram.edges)
    fits = not by_label if labels is None else by_label and len(histogram.counts) == len(labels) + 1
    require(fits and histogram.categories is None, "a histogram does not fit its column")
