"""An ensemble that is ready to answer. Every interface scores through `Ensemble.answer`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from ensembles import threads
from ensembles.combiners.combine import Combination, combine
from ensembles.combiners.combiner import Combiner
from ensembles.combiners.contributions import Contributions
from ensembles.combiners.only_member import OnlyMember
from ensembles.combiners.panel import Roster
from ensembles.data.from_frames import as_table
from ensembles.data.from_rows import from_rows
from ensembles.data.held_out import HeldOut
from ensembles.data.json_columns import Fields, Objects, Values
from ensembles.data.reference import Reference
from ensembles.data.schema import Label, Schema
from ensembles.data.table import Floats, Table
from ensembles.decisions.learned import Decisions
from ensembles.decisions.rescaling import Rescaling
from ensembles.decisions.threshold import Threshold
from ensembles.errors import InputError, VotaryError
from ensembles.explain.by_feature import FeatureExplainer
from ensembles.explain.by_member import Explanation, explain_by_member
from ensembles.explain.reasons import Check, WantedReasons, features_of, reasons_of, wanted_reasons
from ensembles.members.member import Loading, Member, Output
from ensembles.members.outputs import Outputs
from ensembles.result import Reasons, Result
from ensembles.result_columns import INTERVAL, REASONS, SET, ResultColumn, columns_of, nested_columns
from ensembles.slicing import Arrays, Slicing
from ensembles.stored import stored

# A large table is scored in slices. A slice has enough rows to pay for loading a large model into the
# processor's cache, and few enough cells that its inputs and its ballots stay small.
SLICE_ROWS = (256, 16_384)
SLICE_CELLS = 1 << 21
WORTH_A_THREAD = 300_000  # the nanoseconds of work that pay for handing a slice to another thread
# Each slice repeats a library's checks, which hold the GIL. So only this share of a native member's cost
# counts as work that other threads could take.
NATIVE_SHARE = 0.06


class _NoSuchMethodError(VotaryError, AttributeError):
    """scikit-learn finds out with `hasattr` what an estimator can do."""


@stored("ensemble")
@dataclass(frozen=True, eq=False, repr=False)
class Ensemble:
    roster: Roster
    schema: Schema
    combiner: Combiner
    threshold: Threshold | None
    refuses_unknown: bool
    baselines: Floats  # members by classes: the ballot that an explanation gives a member that it leaves out
    background: Table  # the rows from which an explanation takes the inputs that it leaves out
    reference: Reference | None  # the summary of `data` against which drift is measured
    description: dict[str, Any] = field(default_factory=dict)
    held_out: HeldOut | None = None  # the rows of `data`, if they have labels
    decisions: Decisions | None = None  # the steps after the combiner, other than `threshold`

    def __repr__(self) -> str:
        return f"<Ensemble: {type(self.combiner).__name__.lower()} of {len(self.roster)} members>"

    def predict(self, rows: Any) -> NDArray[Any]:
        """Each row's class, which is None if the ensemble abstains, or for a regression its number."""
        only = self._only_member
        predictions = only.answers(rows, probabilities=False) if only else None
        if predictions is None:
            result = self._result(rows)
            if self.abstains:
                return result.labels()
            predictions = result.predictions
        return predictions if self.is_regression else self.classes_[predictions]

    @property
    def predict_proba(self) -> Callable[[Any], Floats]:
        """Each row's probabilities, in the order of `classes_`. A regression does not have this method."""
        if self.is_regression:
            raise _NoSuchMethodError("A regression has no probabilities. Use `predict`.", code="wrong_task")

        def predict_proba(rows: Any) -> Floats:  # scikit-learn goes by the function's name
            only = self._only_member
            found = only.answers(rows, probabilities=True) if only else None
            return self._probabilities(rows) if found is None else found

        return predict_proba

    def predict_set(self, rows: Any) -> list[list[Label]]:
        """Under `coverage`, the classes in each row's prediction set."""
        self._require_coverage(SET, "predict_interval")
        return list(SET.cells(self._result(rows)))

    def predict_interval(self, rows: Any) -> Floats:
        """Under `coverage`, the lower and the upper end of each row's interval."""
        self._require_coverage(INTERVAL, "predict_set")
        return cast(Floats, self._result(rows).intervals)

    def explain(self, rows: Any, *, features: bool = False) -> list[dict[str, Any]]:
        """For each row, its answer and each member's part in it. `features` adds inputs' Shapley values."""
        result, explanation = self.explanations(self._table(rows), features=features)
        return list(islice(Fields(nested_columns(result) | explanation).cells(), len(result)))

    def reasons(
        self, rows: Any, count: int = 3, *, toward: Label | None = None
    ) -> list[list[dict[str, Any]]]:
        """For each row, up to `count` inputs that pushed it most: their `column`, `value` and `effect`.

        The push is toward the row's answer, or toward the class `toward`. For a regression the inputs are
        ranked by the size of their effects, which keep their signs.
        """
        wanted, table = wanted_reasons(count, toward, self.classes), self._table(rows)
        result = self.answer(table)
        result.reasons = self.find_reasons(table, result, wanted)
        return list(islice(REASONS.cells(result), len(result)))

    def describe(self) -> dict[str, Any]:
        """The task, classes, inputs, an example row, the combiner, the members and the scores on `data`."""
        return self.description

    @cached_property
    def classes_(self) -> NDArray[Any]:
        """The classes, sorted. A regression does not have this attribute."""
        if not self.classes:
            raise AttributeError("A regression has no classes_.")
        plain = {type(label) for label in self.classes} in ({int}, {float}, {bool})
        return np.array(self.classes, dtype=None if plain else object)

    @cached_property
    def classes(self) -> tuple[Label, ...] | None:
        return self.roster.classes

    @property
    def is_regression(self) -> bool:
        """Whether it predicts a number, and not a class."""
        return self.roster.is_regression

    @cached_property
    def abstains(self) -> bool:
        """Whether it may leave a row without an answer."""
        return self.combiner.abstains or bool(self.decisions and self.decisions.abstention)

    @property
    def names(self) -> tuple[str, ...]:
        """The members' names."""
        return self.roster.names

    @property
    def members(self) -> tuple[Member, ...]:
        return self.roster.members

    @cached_property
    def compiled(self) -> bool:
        """Whether every member, and any model of the combiner, is compiled."""
        return all(member.compiled for member in self.members + self.combiner.models)

    @cached_property
    def cost(self) -> float:
        """About the nanoseconds that a row of a large batch takes, if every member runs."""
        return sum(member.cost + self.roster.width for member in self.members + self.combiner.models)

    @cached_property
    def explain_cost(self) -> float:
        """About the nanoseconds that explaining a row by member takes."""
        cells = len(self.roster) * (self.roster.width + 4)
        blends = 0 if self.combiner.additive else Contributions.size(len(self.roster) + 1)
        return (
            self.cost
            + 300 * cells
            + blends * (10 * cells + sum(model.cost for model in self.combiner.models))
        )

    @cached_property
    def feature_explainer(self) -> FeatureExplainer:
        return FeatureExplainer(self.roster, self.combiner, self.threshold, self.decisions, self.background)

    @cached_property
    def example(self) -> Table:
        return from_rows(self.schema, [self.schema.example])

    def empty_result(self, others: Iterable["Ensemble"] = ()) -> Result:
        """A Result with no rows and every field that this ensemble gives, made without running a member.

        `others` add their members and fields, for a reply in which they answer some of the rows.
        """
        everyone = self, *others
        result = Result.empty(self.classes, tuple(dict.fromkeys(n for each in everyone for n in each.names)))
        if self.combiner.stage_names(self.names):
            result.exits = np.empty(0, np.intp)
        if any(each.decisions and each.decisions.sets for each in everyone):
            result.sets = np.empty((0, self.roster.width), np.bool_)
        if any(each.decisions and each.decisions.intervals for each in everyone):
            result.intervals = np.empty((0, 2))
        return result

    def warm(self, loading: Loading) -> None:
        """Do whatever the first request would otherwise wait for."""
        for member in self.members + self.combiner.models:
            member.warm(loading)
        self.combine(Outputs(self.background[:1]))

    def answer(self, table: Table, outputs: Outputs | None = None) -> Result:
        """The Result for these rows. Pass their `outputs` to share the members' work with other ensembles.

        Without that, a large table is scored in slices, on all the cores that the process may use.
        """
        if self._refuses_rows:
            self._refuse(table.to(self.schema))
        if outputs is None and len(table.values) > self._slicing.unsliced_rows:
            return self._in_slices(len(table), table.__getitem__)
        outputs = outputs or Outputs(table)
        return combine(self.roster, self.combiner, self.threshold, outputs, self.decisions).result

    def find_reasons(
        self, table: Table, result: Result, wanted: WantedReasons, check: Check | None = None
    ) -> Reasons:
        """The reasons for `result`, which answers `table`. `check` may raise, to stop a long search."""
        return reasons_of(self.feature_explainer, table.to(self.schema), result, wanted, check)

    def explanations(
        self,
        table: Table,
        outputs: Outputs | None = None,
        *,
        features: bool = False,
        check: Check | None = None,
    ) -> tuple[Result, Explanation]:
        """The result, and the fields that explain adds to it. `check` is as for `find_reasons`."""
        if self._refuses_rows:
            self._refuse(table.to(self.schema))
        found = self.combine(outputs or Outputs(table))
        result, explanation = explain_by_member(
            found, self.combiner, self.threshold, self.decisions, self.baselines, self.example
        )
        if features:
            values = features_of(self.feature_explainer, table.to(self.schema), result, check)
            explanation["features"] = Objects(self.schema.names, Values(values[:, :-1]))
            explanation["features_baseline"] = Values(values[:, -1])
        return result, explanation

    def combine(self, outputs: Outputs) -> Combination:
        return combine(self.roster, self.combiner, self.threshold, outputs, self.decisions)

    def votes_as_answers(self, result: Result) -> NDArray[Any]:
        """A result's votes, after `output`, so that they can be scored against the answers' labels."""
        output = self.decisions and self.decisions.output
        return Rescaling(output).apply_capped(np.ascontiguousarray(result.votes)) if output else result.votes

    def _require_coverage(self, column: ResultColumn, other_method: str) -> None:
        given = columns_of(self.empty_result())
        if column not in given:
            covers = SET in given or INTERVAL in given
            fix = f"Use `{other_method}`." if covers else "Build it with `coverage`, such as 0.9."
            raise VotaryError(f"This ensemble gives no {column.name}. {fix}", code="wrong_task")

    def _probabilities(self, rows: Any) -> Floats:
        return cast(Floats, self._result(rows).probabilities)

    def _result(self, rows: Any) -> Result:
        long = getattr(rows, "ndim", 0) == 2 and rows.shape[0] > 2 * self._slicing.most_rows
        if not long or threads.budget() == 1 or hasattr(type(rows), "toarray"):
            return self.answer(self._table(rows))
        # A long frame or array is decoded in slices too, so that decoding also uses every core.
        return self._in_slices(
            len(rows), lambda part: as_table(self.schema, getattr(rows, "iloc", rows)[part])
        )

    def _table(self, rows: Any) -> Table:
        if hasattr(type(rows), "toarray"):
            for name, member in zip(self.names, self.members, strict=True):
                if any(each.subject == "sparse" and each.value is False for each in member.readings):
                    raise InputError(
                        "XGBoost takes the zeros of a sparse matrix for missing values, and this model was "
                        "read as trained on a dense one. Pass `rows.toarray()`, or if it was trained on a "
                        "sparse matrix, give the member `sparse: true`.",
                        code="bad_row",
                        member=name,
                    )
        return as_table(self.schema, rows)

    @cached_property
    def _refuses_rows(self) -> bool:
        """Whether it refuses some rows that its members would answer."""
        return self.refuses_unknown or bool(self.schema.gapless)

    def _refuse(self, table: Table) -> None:
        if self.refuses_unknown and (unknowns := table.unknowns()):
            raise min(unknowns, key=lambda unknown: unknown.row or 0)
        table.refuse_gaps()

    @cached_property
    def _only_member(self) -> OnlyMember | None:
        if self.decisions or self._refuses_rows:
            return None
        return OnlyMember.of(
            self.roster, self.schema, self.combiner, self._slicing, has_threshold=self.threshold is not None
        )

    @cached_property
    def _slicing(self) -> Slicing:
        cells = max(len(self.roster) * self.roster.width, len(self.schema))
        natives = sum(member.cost for member in self.members if not member.compiled)
        thread_rows = WORTH_A_THREAD / (self.cost - natives * (1 - NATIVE_SHARE))
        return Slicing(int(np.clip(SLICE_CELLS // cells, *SLICE_ROWS)), thread_rows)

    def _in_slices(self, rows: int, table_of: Callable[[slice], Table]) -> Result:
        last: Result

        def answer(part: slice) -> Arrays:
            nonlocal last
            table = table_of(part)
            last = result = self.answer(table, Outputs(table))
            return result.by_row()

        arrays: Any = self._slicing.gather(rows, answer)
        return replace(last, **arrays)  # Its other fields are the same in every slice.


@stored("nested")
@dataclass(frozen=True, kw_only=True, eq=False)
class Nested(Member):
    """An ensemble as a member of another. Its own members' outputs are not shared with any outside it."""

    ensemble: Ensemble

    def run(self, table: Table, shared: dict[Any, Any]) -> Output:
        result = self.ensemble.answer(table, Outputs(table))
        if result.probabilities is None:
            return Output(np.ascontiguousarray(result.predictions[:, None]))
        return Output(result.probabilities, result.predictions)

    def warm(self, loading: Loading) -> None:
        self.ensemble.warm(loading)
