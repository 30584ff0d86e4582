"""Stacking: a meta-learner reads the members' outputs, laid out as scikit-learn's stacking lays them out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import model_validator

from ensembles.combiners import adaptive
from ensembles.combiners.combiner import Combiner, CombinerOptions, Weighing
from ensembles.combiners.contributions import Contributions
from ensembles.combiners.fit_data import SEED, FitData
from ensembles.combiners.learners import as_codes, compiled, input_encoders
from ensembles.combiners.panel import Panel, Roster
from ensembles.data.schema import Input, Labels, Schema, locate
from ensembles.data.table import Floats, Indices, Table
from ensembles.engine.steps.network import Network
from ensembles.errors import BuildError, listed
from ensembles.flaws import require, require_shape, require_within
from ensembles.members.member import Member
from ensembles.members.outputs import Outputs
from ensembles.members.thread_limits import quiet_single_thread
from ensembles.options import File
from ensembles.stored import stored
from ensembles.stored_parts import find_parts, replace_parts

PROBES = 256  # how many made-up rows of ballots measure the members' shares when there is no `data`
SHARE_BLENDS = 1 << 21  # the most blends to spend on measuring the members' shares
RECENT_PROBES = 200  # under `adapt`, how many of the latest rows measure the members' shares
LEAST_PROBABILITY = 1e-4  # keeps the log-odds of a member that is certain finite, and of a usual size


@stored("stack_columns")
@dataclass(frozen=True, eq=False)
class MetaFeatures:
    """How the members' ballots become the meta-learner's input columns."""

    schema: Schema
    picked: Indices  # the positions to take from a row's ballots, once all members' are laid end to end
    numbered: tuple[int, ...] = ()  # the members that are read as one column: the index of their vote
    passed: Schema | None = None  # with `passthrough`, the inputs that follow the members' columns
    codes: tuple[int, ...] = ()  # for each of our classes, the index by which the meta-learner knows it
    log_odds: tuple[int, ...] = ()  # the columns whose probability is read as its log-odds

    def table(self, ballots: Floats, table: Table) -> Table:
        members, rows, width = ballots.shape
        joined = ballots.transpose(1, 0, 2).reshape(rows, members * width)
        if self.numbered:
            joined = joined.copy()
            for m in self.numbered:
                joined[:, m * width] = ballots[m] @ self.codes
        values = joined.take(self.picked, axis=1)
        if self.log_odds:
            at = slice(None) if len(self.log_odds) == len(self.picked) else list(self.log_odds)
            clipped = values[:, at].clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
            values[:, at] = np.log(clipped / (1 - clipped))
        if self.passed is None:
            return Table(self.schema, values)
        table = table.to(self.passed)
        return Table(self.schema, np.concatenate((values, table.values), axis=1), table.words)

    def audit(self, roster: Roster, schema: Schema) -> None:
        require_shape(self.picked, (None,), "a stack's columns")
        require_within(self.picked, 0, len(roster) * roster.width, "a stack's columns")
        require_within(self.numbered, 0, len(roster), "a stack's voters")
        require_within(self.log_odds, 0, len(self.picked), "a stack's log-odds")
        require(len(set(self.log_odds)) == len(self.log_odds), "a stack reads a log-odds twice")
        require(len(set(self.numbered)) == len(self.numbered), "a stack reads a vote twice")
        require(not self.numbered or len(self.codes) == roster.width, "a stack lacks codes for the classes")
        passed = self.passed.inputs if self.passed else ()
        locate([column.name for column in passed], schema.names)
        sources = (*[Input("")] * len(self.picked), *passed)
        require(len(self.schema) == len(sources), "a stack's model takes other columns than it is given")
        # A code means something only in a column of its own kind, but any column can be read as numbers.
        for column, source in zip(self.schema.inputs, sources, strict=True):
            same = replace(column, name=source.name) == source
            require(same or column.kind == "number", "a stack's model takes a column of another kind")


@stored("stack")
@dataclass(frozen=True, eq=False)
class Stack(Combiner):
    meta: Roster  # holds the meta-learner alone, so that its classes are aligned like a member's
    columns: MetaFeatures
    on_labels: bool
    shares: Floats  # the weights that replies show; the blend does not use them

    @cached_property
    def _weighing(self) -> Weighing:
        return Weighing(np.ones((1, len(self.shares))), self.shares)

    @property
    def counts_votes(self) -> bool:
        return self.on_labels

    @property
    def additive(self) -> bool:
        return False

    @property
    def reads_inputs(self) -> bool:
        return self.columns.passed is not None

    @property
    def models(self) -> tuple[Member, ...]:
        return self.meta.members

    def weigh(self, panel: Panel) -> Weighing:
        panel.ask_all()
        return self._weighing

    def blend(self, ballots: Floats, weights: Floats, table: Table) -> tuple[Floats, Indices]:
        panel = Panel(self.meta, Outputs(self.columns.table(ballots, table))).ask_all()
        if self.meta.is_regression:
            return panel.values[0], np.zeros(len(panel), dtype=np.intp)
        values = panel.values if self.meta.members[0].gives == "probabilities" else panel.one_hot_votes()
        return values[0], panel.votes()[:, 0].astype(np.intp, copy=False)

    def with_shown_weights(self, fit_data: FitData) -> "Stack":
        """Measures the weights to show: each member's share of the mean absolute Shapley value."""
        baselines = self.baselines(fit_data)
        members = len(baselines)
        if not fit_data.has_data:
            ballots, table = _probes(baselines, fit_data), fit_data.example[np.zeros(PROBES, dtype=np.intp)]
        else:
            rows = slice(None, None, -(-len(fit_data) * Contributions.size(members + 1) // SHARE_BLENDS))
            ballots, table = (
                np.ascontiguousarray(self.ballots(fit_data.panel)[:, rows]),
                fit_data.outputs.table[rows],
            )
        weights = self._weighing.weights
        game = Contributions(self, ballots, weights, table, baselines, fit_data.example)
        sizes = np.abs(game.shapley(self.blend(ballots, weights, table)[1])[0][:members]).mean(axis=1)
        return replace(self, shares=sizes / sizes.sum()) if sizes.sum() > 0 else self

    def describe(self, names: Sequence[str], weighing: Weighing | None) -> dict[str, Any]:
        return {"weights": dict(zip(names, self.shares.tolist(), strict=True)), "model": self.models[0].type}

    def audit(self, roster: Roster, schema: Schema) -> None:
        self.columns.audit(roster, schema)
        same_task = (self.meta.is_regression, self.meta.width) == (roster.is_regression, roster.width)
        require(len(self.meta) == 1 and same_task, "a stack's model has other classes than its members")
        require(not (self.on_labels and roster.is_regression), "a stack reads the labels of regressors")
        self.meta.members[0].schema.locate(self.columns.schema.names)
        require_shape(self.shares, (len(roster),), "a stack's weights")


@stored("adaptive_stack")
@dataclass(frozen=True, eq=False)
class AdaptiveStack(Stack, adaptive.Adaptive):
    """A learned stack, refitted to the latest labels with a pull toward the coefficients of `data`.

    With more than two classes a member has a whole matrix of coefficients, which is too many for so few
    labels. So each member has one parameter: a change to its one coefficient, or a factor for its matrix.
    After those come a shift for each of the model's outputs, and the weights to show.
    """

    memory: ClassVar[int] = 1000

    error: float = 1.0  # for a regression, its `typical_error`

    @cached_property
    def _layer(self) -> Network:
        return next(find_parts(self.meta, Network))

    @cached_property
    def _directions(self) -> Floats:
        """Members by their columns by outputs: what each one's parameter adds to its coefficients."""
        (coefficients,) = self._layer.weights
        by_member = coefficients.reshape(len(self.shares), -1, coefficients.shape[1])
        return by_member if coefficients.shape[1] > 1 else np.ones_like(by_member)

    def refit(self, recent: FitData, *, shown: bool = True) -> Floats:
        columns = self.columns.table(self.ballots(recent.panel), recent.outputs.table).values
        scores = columns @ self._layer.weights[0] + self._layer.biases[0]
        if self.meta.is_regression:
            targets = adaptive.tamed_targets(recent, self.error)
            change = adaptive.linear_change(scores[:, 0], columns, targets, self.error)
        else:
            by_member = columns.reshape(len(recent), len(self.shares), -1).transpose(1, 0, 2)
            change = adaptive.logistic_change(scores, by_member @ self._directions, recent.truth)
        parameters = np.concatenate([*change, self.shares])
        if shown:
            latest = recent[np.arange(len(recent))[-RECENT_PROBES:]]
            parameters[-len(self.shares) :] = self.revised(parameters).with_shown_weights(latest).shares
        return parameters

    def revised(self, parameters: Floats) -> Self:
        layer, members = self._layer, len(self.shares)
        factors, shifts, shares = np.split(parameters, [members, -members])
        added = (factors[:, None, None] * self._directions).reshape(layer.weights[0].shape)
        layer = replace(layer, weights=(layer.weights[0] + added,), biases=(layer.biases[0] + shifts,))
        return replace(self, meta=replace_parts(self.meta, Network, lambda _: layer), shares=shares)

    def audit(self, roster: Roster, schema: Schema) -> None:
        super().audit(roster, schema)
        outputs = roster.width if roster.width > 2 else 1
        shapes = [[matrix.shape for matrix in layer.weights] for layer in find_parts(self.meta, Network)]
        is_linear = shapes == [[(len(roster) * outputs, outputs)]] and self.models[0].compiled
        fits = len(self.columns.picked) == len(roster) * outputs and not self.reads_inputs
        require(is_linear and fits, "a stack that adapts is not linear in its members' outputs")
        require(len(roster) <= adaptive.MAX_MEMBERS, "a stack that adapts has too many members")
        require(0 < self.error < np.inf, "a stack adapts from no `data`")


def _probes(baselines: Floats, fit_data: FitData) -> Floats:
    """Made-up ballots around the baselines."""
    random = np.random.default_rng(SEED)
    members, width = baselines.shape
    if not fit_data.roster.is_regression:
        return random.dirichlet(np.full(width, 0.5), (members, PROBES))
    scale = max(float(np.abs(baselines).mean()) / 4, float(baselines.std())) or 1.0
    return baselines[:, None] + random.normal(0, scale, (members, PROBES, 1))


def _picked(
    roster: Roster, order: Sequence[int], numbered: Sequence[int] = (), both: bool = False
) -> Indices:
    """The ballots' columns to take. With two classes the first is redundant, and only `both` keeps it."""
    own = order[1:] if len(order) == 2 and not both else order
    picked = [m * roster.width + k for m in range(len(roster)) for k in ((0,) if m in numbered else own)]
    return np.array(picked, dtype=np.intp)


def _odds(roster: Roster, picked: Indices) -> tuple[int, ...]:
    """The columns that a learned stack reads as log-odds: with two classes, each member's probability.

    A logistic regression is linear in the log-odds, so on that scale it can pass a good member on unchanged.
    """
    members = [roster.members[at // 2] for at in picked] if roster.width == 2 else []
    return tuple(j for j, member in enumerate(members) if member.gives == "probabilities")


def _slopes(model: Any, roster: Roster, picked: Indices) -> Floats:
    """For each member, the sum of a linear model's coefficients from its columns to their own classes."""
    coefficients = np.atleast_2d(model.coef_)[:, : len(picked)]
    by_class = np.zeros((roster.width, len(picked)))
    # A fold may lack a class, and of two classes only the second has coefficients.
    by_class[getattr(model, "classes_", [0])[-len(coefficients) :]] = coefficients
    members, classes = np.divmod(picked, roster.width)
    return np.bincount(members, by_class[classes, np.arange(len(picked))], len(roster)).astype(np.float64)


def _trained_order(roster: Roster) -> Sequence[int]:
    """Our classes in the order of the members' own columns, which differs where `classes` renamed them."""
    natural = tuple(range(roster.width))
    orders = {natural if place is None else tuple(place.tolist()) for place in roster.places}
    whole = {order for order in orders if len(order) == roster.width}
    if len(whole) > 1:
        raise BuildError(
            "The members have their classes in different orders, so the columns that the stack's `model` was "
            "fitted on are unknown. Leave `model` out, so that the stack is learned from `data`.",
            code="wrong_stacker",
        )
    return whole.pop() if whole else natural


def _stack(meta: Member, columns: MetaFeatures, fit_data: FitData, on_labels: bool, by_label: bool) -> Stack:
    roster = fit_data.roster
    classes = roster.classes if by_label or not roster.classes else columns.codes
    equal = np.full(len(roster), 1 / len(roster))
    return Stack(Roster(("(stack)",), (meta,), classes), columns, on_labels, equal)


def fitted_stack(meta: Member, fit_data: FitData, *, on_labels: bool, passthrough: bool) -> Stack:
    """A stack around a meta-learner that the user fitted."""
    roster, names = fit_data.roster, meta.schema.names
    numbered = tuple(m for m, member in enumerate(roster.members) if on_labels or member.gives == "labels")
    passed = fit_data.schema if passthrough else None
    after = len(passed or ())
    order = _trained_order(roster)
    picked, both = _picked(roster, order, numbered), _picked(roster, order, numbered, both=True)
    picked = both if len(names) == len(both) + after else picked
    if len(names) != len(picked) + after:
        inputs = f" and {after} passed-through inputs" if after else ""
        raise BuildError(
            f"The stack's model ({meta.type}) takes {len(names)} columns, but these members give "
            f"{len(picked)}{inputs}. Check the members, `use` and `passthrough`; open a whole stacking "
            "model with `from:`.",
            code="wrong_stacker",
        )
    head, tail = names[: len(picked)], names[len(picked) :]
    # Where it was fitted on a frame, the names say better than the order which column is which.
    head = roster.names if set(head) == set(roster.names) else head
    inputs_after = passed.inputs if passed else ()
    if not passed or set(tail) != set(passed.names):
        inputs_after = tuple(replace(i, name=name) for i, name in zip(inputs_after, tail, strict=True))
    schema = Schema((*map(Input, head), *inputs_after))
    columns = MetaFeatures(schema, picked, numbered, passed, tuple(np.argsort(order).tolist()))
    return _stack(meta, columns, fit_data, on_labels, _knows_labels(meta, fit_data))


def _knows_labels(meta: Member, fit_data: FitData) -> bool:
    """Whether the meta-learner was fitted on the classes' labels, rather than on their indices."""
    ours, theirs = fit_data.roster.classes, meta.classes
    if fit_data.threshold and meta.gives != "probabilities":
        raise BuildError(
            f"The stack's model ({meta.type}) gives no probabilities, which `threshold` needs. Leave it out.",
            code="no_probabilities",
        )
    if ours and theirs and set(theirs) == set(range(len(ours))) and set(theirs) != set(ours):
        return False
    if (ours is None and theirs is None) or (
        ours and theirs and all(Labels(ours).find(label) is not None for label in theirs)
    ):
        return True
    answers = [listed(classes) if classes else "numbers" for classes in (theirs, ours)]
    raise BuildError(
        f"The stack's model ({meta.type}) answers {answers[0]}, but the members answer {answers[1]}. "
        "Give the meta-learner that was fitted on these members.",
        code="wrong_stacker",
    )


def _unscaled(model: Any, table: Table, fit_data: FitData) -> tuple[Any, float]:
    """A scaler and a ridge regression as one linear model that answers the same, and its typical error."""
    from sklearn.linear_model import LinearRegression

    answers = model.predict(frame := table.to_frame())
    error = adaptive.typical_error(answers[:, None], fit_data)
    return LinearRegression().fit(frame, answers), error


class StackOptions(CombinerOptions):
    reads_log_odds: ClassVar[bool] = True

    kind: Literal["stack"]
    use: Literal["probabilities", "labels"] = "probabilities"
    passthrough: bool = False
    model: File | None = None
    adapt: bool = False

    @model_validator(mode="after")
    def _can_adapt(self) -> Self:
        if self.adapt and self.model:
            raise ValueError("`adapt` refits a learned stack, and not your own `model`. Leave one out.")
        if self.adapt and self.passthrough:
            raise ValueError(
                "`adapt` learns from recorded outputs, without the inputs that `passthrough` needs. "
                "Leave one out."
            )
        return self

    @property
    def adapts(self) -> bool:
        return self.adapt

    @property
    def learns(self) -> bool:
        return self.model is None

    @property
    def reads_inputs(self) -> bool:
        return self.passthrough

    @property
    def fitted_model(self) -> str | None:
        return self.model

    def map_files(self, change: Callable[[str], str]) -> Self:
        return self.model_copy(update={"model": change(self.model)}) if self.model else self

    def as_for(self, stored: Combiner) -> CombinerOptions:
        is_plain = isinstance(stored, Stack) and not stored.columns.log_odds
        return _ProbabilityStackOptions(**self.written()) if is_plain else self

    def check(self, fit_data: FitData) -> None:
        classes = fit_data.roster.classes
        if self.use == "labels":
            fit_data.require_classes("`use: labels`", "Leave it out.")
        if self.learns:
            fit_data.require_labels("A stack without a `model`")
        if self.adapt:
            adaptive.require_adaptable(fit_data)
        if self.learns and classes:
            counts = np.bincount(fit_data.truth, minlength=len(classes))
            least = 1 if np.count_nonzero(counts > 1) > 1 else 2
            if rare := [label for label, count in zip(classes, counts, strict=True) if count < least]:
                raise BuildError(
                    f"`data` has too few rows of {listed(rare)} for a stack to learn to answer it. "
                    "Add some, or use a vote.",
                    code="too_few_rows",
                )

    def learn(self, fit_data: FitData) -> Stack:
        on_labels = self.use == "labels"
        if self.model:
            assert fit_data.load_model
            meta = fit_data.load_model(self.model)
            return fitted_stack(meta, fit_data, on_labels=on_labels, passthrough=self.passthrough)
        with quiet_single_thread(reproducible=True):
            columns, table, model = self._fitted(fit_data)
            error = 1.0
            if self.adapt and fit_data.roster.is_regression:
                model, error = _unscaled(model, table, fit_data)
        stack = _stack(compiled("(stack)", model, table), columns, fit_data, on_labels, by_label=False)
        return AdaptiveStack(stack.meta, columns, on_labels, stack.shares, error) if self.adapt else stack

    def _fitted(self, fit_data: FitData) -> tuple[MetaFeatures, Table, Any]:
        """The meta-learner's columns, its table, and the model that is fitted to that.

        With `passthrough`, the model can make a linear fit to all rows. That, less a member's out-of-fold
        answer, is the pull of the row's own fold, and so leaks the row's label. Only a negative coefficient
        can subtract, so a member that answers out of fold and gets one is left out.
        """
        roster, panel, on_labels = fit_data.roster, fit_data.panel, self.use == "labels"
        codes, passed = tuple(range(roster.width)), fit_data.schema if self.passthrough else None
        picked, ballots = _picked(roster, codes), panel.one_hot_votes() if on_labels else panel.values
        while True:
            outputs = tuple(Input(f"output {j}") for j in range(len(picked)))
            schema = Schema(outputs + (as_codes(passed) if passed else ()))
            log_odds = _odds(roster, picked) if self.reads_log_odds and not on_labels else ()
            columns = MetaFeatures(schema, picked, (), passed, codes, log_odds)
            table = columns.table(ballots, panel.outputs.table)
            model = self._unfitted(fit_data, outputs).fit(table.to_frame(), fit_data.truth)
            if not (passed and fit_data.trained):
                return columns, table, model
            leaking = np.isin(roster.names, fit_data.trained) & (_slopes(model[-1], roster, picked) < 0)
            if not leaking.any():
                return columns, table, model
            picked = picked[~leaking[picked // roster.width]]

    def _unfitted(self, fit_data: FitData, outputs: Sequence[Input]) -> Any:
        from sklearn.compose import ColumnTransformer
        from sklearn.linear_model import LogisticRegression, RidgeCV
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import StandardScaler

        regression = fit_data.roster.is_regression
        model = RidgeCV(np.logspace(-3, 3, 13)) if regression else LogisticRegression(max_iter=1000)
        if not (self.passthrough or regression):
            return model
        # Scaling makes the ridge penalty independent of the target's unit.
        names = [column.name for column in outputs]
        parts = [("outputs", StandardScaler() if regression else "passthrough", names)]
        parts += input_encoders(fit_data.outputs.table.to(fit_data.schema)) if self.passthrough else []
        return make_pipeline(ColumnTransformer(parts, sparse_threshold=0), model)


class _ProbabilityStackOptions(StackOptions):
    """For scoring a stored stack that reads two classes' probabilities as they are."""

    reads_log_odds: ClassVar[bool] = False
