"""`compile_model`: import a fitted model, check it against the original, and keep as much of it as agrees."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ensembles.data.schema import Schema
from ensembles.data.table import Table
from ensembles.engine.columns import Columns, lanes_of
from ensembles.engine.compiler import probes
from ensembles.engine.compiler.original import Original
from ensembles.engine.compiler.verify import Rows, verify_model, verify_step
from ensembles.engine.compose import after, chain, flatten
from ensembles.engine.flow import Column, Flow, Texts, Unsupported
from ensembles.engine.handover import Handover, as_rows, flow_of
from ensembles.engine.importers import import_model, import_step
from ensembles.engine.kernels import columns as op
from ensembles.engine.program import Back, Front, Program
from ensembles.engine.step import Method, Model, Step


class Compiled(NamedTuple):
    """At most one of `program`, `front` and `back`. `why` says what keeps a model from being a `program`."""

    program: Program | None = None
    front: Front | None = None  # does steps[:cut]
    back: Back | None = None  # does steps[cut:]
    cut: int = 0
    why: str | None = None


def compile_model(
    steps: Sequence[Any],
    schema: Schema,
    method: Method,
    feed: Callable[[Table], Any],
    rows: Table | None = None,
) -> Compiled:
    """Compile fitted transformers and the model after them, as far as they give the original's answers.

    `feed` turns rows into what the first step is handed. `rows` are real ones to check on, beside probes.
    """
    with np.errstate(all="ignore"):
        build = _Build(Original(list(steps), method), schema, feed, rows)
        try:
            return Compiled(program=build.whole())
        except Unsupported as error:
            why = str(error)
        except Exception as error:  # a model that an importer never foresaw must still be served
            why = f"reading it failed ({type(error).__name__}: {str(error).partition(chr(10))[0][:200]})"
        # The model is tried first: it is usually the dearer part.
        for cut in range(max(1, min(build.reached + 1, build.last)), len(steps)):
            with contextlib.suppress(Exception):
                return Compiled(back=build.back(cut), cut=cut, why=why)
        with contextlib.suppress(Exception):
            if build.fronts:
                cut = max(build.fronts)
                return Compiled(front=build.front(cut), cut=cut, why=why)
        return Compiled(why=why)


class _Build:
    def __init__(
        self, original: Original, schema: Schema, feed: Callable[[Table], Any], rows: Table | None
    ) -> None:
        self.original, self.schema, self.feed = original, schema, feed
        self.last = len(original.steps) - 1
        self.table = probes.table_rows(schema, rows)
        self.reached = 0  # how many steps have been found to agree
        self.fronts: dict[int, tuple[Step, Flow]] = {}

    def whole(self) -> Program:
        first, rows = self._start()
        step, model, accepted = self._compile(0, first, rows, self.fronts)
        return Program.of(flatten(step), model, self._table(accepted.x)[:1])

    def front(self, cut: int) -> Front:
        step, flow = self.fronts[cut]
        accepted, _ = verify_step(step, flow, self.original[:cut], self._start()[1])
        front = Front.of(flatten(step), flow, self._table(accepted.x)[:1])
        rest, table = self.original[cut:], self._table(accepted.x)[: probes.FEW]
        # Equal numbers are not enough: a step of the user's may depend on the type that holds them.
        given = self.original[:cut].transform(self.feed(table))
        if flow_of(given).but(columns=flow.columns, csr=flow.csr) != flow:
            raise Unsupported("its rows change type")
        rest.require_alike(front.run(table, {}), given)
        return front

    def back(self, cut: int) -> Back:
        given = self.original[:cut].transform_some(self.feed, self.table)
        flow = flow_of(given)
        rows = Rows(as_rows(given), flow, Handover.of(flow).give)
        step, model, accepted = self._compile(cut, chain(), rows, {})
        self.original[cut:].require_alike(rows.fed, given)
        return Back.of(after(step, model), flow, accepted[:1].x)

    def _table(self, x: Any) -> Table:
        return Table(self.schema, *(x if isinstance(x, Texts) else (x, self.table.words)))

    def _start(self) -> tuple[Step, Rows]:
        """The rows as the first step sees them, and the rounding that feeding them to it does."""
        given = self.feed(self.table[:1])
        frame = given.select_dtypes("category") if hasattr(given, "columns") else ()
        columns = tuple(
            Column(categories=i.categories if i.name in frame else (), origin=i.name)
            if i.kind == "number"
            else Column("text" if i.kind == "text" else "category", 1, i.categories, i.name)
            for i in self.schema.inputs
        )
        names = tuple(map(str, given.columns)) if hasattr(given, "columns") else None
        types = list(given.dtypes) if names else [getattr(given, "dtype", None)]
        narrow = "float32" in types and "float64" not in types
        flow = Flow(columns, "float32" if narrow else "float64", names=names, flat=np.ndim(given) == 1)
        lanes = [
            lane if column.raw else lane.then(op.FLOAT32)
            for lane, column in zip(lanes_of(flow), columns, strict=True)
        ]
        x = Texts(self.table.values, self.table.words) if flow.has("text") else self.table.values
        first = Columns.of(lanes, text=flow.has("text")) if narrow else chain()
        return first, Rows(x, flow, lambda x: self.feed(self._table(x)))

    def _compile(
        self, start: int, first: Step, given: Rows, fronts: dict[int, tuple[Step, Flow]]
    ) -> tuple[Step, Model, Rows]:
        """Import the steps from `start` on, and check each on its own input, then all together.

        Also returns the given rows that they answer, and leaves in `fronts` each beginning that agreed.
        """
        done, pending, checked, rows, flow = chain(), first, start, given, given.flow
        for index in range(start, self.last):
            step, flow = import_step(self.original.steps[index], flow)
            pending = chain(pending, step)
            # Categories not yet encoded have no form that both sides take, so such steps go together.
            if not flow.flat and not any(column.raw for column in flow.columns):
                _, rows = verify_step(pending, flow, self.original[checked : index + 1], rows)
                done, pending, checked = chain(done, pending), chain(), index + 1
                fronts[checked] = done, flow
            self.reached = max(self.reached, index + 1)
        model = import_model(self.original.steps[-1], flow, self.original.method)
        accepted = verify_model(after(pending, model), self.original[checked:], rows)
        done = chain(done, pending)
        if checked > start:
            accepted = verify_model(after(done, model), self.original[start:], given)
        return done, model, accepted
