"""`compile_model`: import a fitted model, check it against the original, and keep as much of it as agrees."""

import contextlib
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ensembles.data.schema import Schema
from ensembles.data.spellings import Spelling
from ensembles.data.table import Table
from ensembles.engine.compiler import probes
from ensembles.engine.compiler.original import Original
from ensembles.engine.compiler.verify import SampleRows, verify_model, verify_step
from ensembles.engine.flow import Flow, FlowColumn, TextMatrix, Unsupported
from ensembles.engine.importers import import_model, import_step
from ensembles.engine.kernels import columnwise as op
from ensembles.engine.program import Back, Front, Program
from ensembles.engine.step import Method, Model, Step
from ensembles.engine.steps.columnwise import Columnwise, identity_exprs
from ensembles.engine.steps.compose import chain, flatten, piped
from ensembles.engine.steps.hashing import HashWords
from ensembles.engine.steps.native_format import NativeFormat, flow_of, from_native_matrix


class Compiled(NamedTuple):
    """The result of compiling: at most one of `program`, `front` and `back`."""

    program: Program | None = None
    front: Front | None = None  # replaces steps[:cut]
    back: Back | None = None  # replaces steps[cut:]
    cut: int = 0
    why: str | None = None  # the reason that there is no `program`


def compile_model(
    steps: Sequence[Any],
    schema: Schema,
    method: Method,
    feed: Callable[[Table], Any],
    rows: Table | None = None,
    rounded: Collection[int] = (),
    hashed: Mapping[int, Spelling] | None = None,
    *,
    nan_in_dicts: bool = False,
) -> Compiled:
    """Compile fitted transformers and the model after them, as far as they give the original's answers.

    `feed` converts a Table to what the first step takes. `rows` are real rows, which are checked together
    with the synthetic ones from `probes`. `rounded` are the inputs that `feed` rounds to float32, even if it
    then holds them in a wider array. `hashed` are the inputs whose categories a step may know only by their
    hashes, each with the way that `feed` spells them. `nan_in_dicts` is as in `Flow`.
    """
    with np.errstate(all="ignore"):
        compilation = _Compilation(
            Original(list(steps), method), schema, feed, rows, rounded, hashed or {}, nan_in_dicts
        )
        try:
            return Compiled(program=compilation.whole())
        except Unsupported as error:
            why = str(error)
        except Exception as error:  # a model that breaks its importer must still be served, natively
            first_line = str(error).partition("\n")[0]
            why = f"reading it failed ({type(error).__name__}: {first_line[:200]})"
        # Only one side of a cut can be compiled. Prefer the side with the model, which usually costs more.
        for cut in range(max(1, min(compilation.reached + 1, compilation.last)), len(steps)):
            with contextlib.suppress(Exception):
                return Compiled(back=compilation.back(cut), cut=cut, why=why)
        with contextlib.suppress(Exception):
            if compilation.fronts:
                cut = max(compilation.fronts)
                return Compiled(front=compilation.front(cut), cut=cut, why=why)
        return Compiled(why=why)


class _Compilation:
    """The attempts to compile one model: whole, or else its back or its front."""

    def __init__(
        self,
        original: Original,
        schema: Schema,
        feed: Callable[[Table], Any],
        rows: Table | None,
        rounded: Collection[int],
        hashed: Mapping[int, Spelling],
        nan_in_dicts: bool,
    ) -> None:
        self.original, self.schema, self.feed = original, schema, feed
        self.rounded, self.hashed, self.nan_in_dicts = set(rounded), hashed, nan_in_dicts
        self.last = len(original.steps) - 1
        self.table = probes.table_rows(schema, rows)
        self.reached = 0  # how many leading steps are known to agree with the original
        self.fronts: dict[int, tuple[Step, Flow]] = {}

    def whole(self) -> Program:
        first, rows = self._start()
        step, model, accepted = self._compile(0, first, rows, self.fronts)
        return Program.of(flatten(step), model, self._table(accepted.x)[:1].compacted())

    def front(self, cut: int) -> Front:
        step, flow = self.fronts[cut]
        accepted, _ = verify_step(step, flow, self.original[:cut], self._start()[1])
        front = Front.of(flatten(step), flow, self._table(accepted.x)[:1].compacted())
        rest, table = self.original[cut:], self._table(accepted.x)[: probes.FEW]
        # Equal numbers are not enough, since a user's own step may depend on the dtype or the container.
        given = self.original[:cut].transform(self.feed(table))
        if flow_of(given).replace(columns=flow.columns, csr=flow.csr) != flow:
            raise Unsupported("its rows change type")
        rest.require_alike(front.run(table, {}), given)
        return front

    def back(self, cut: int) -> Back:
        given = self.original[:cut].transform_some(self.feed, self.table)
        flow = flow_of(given)
        rows = SampleRows(from_native_matrix(given), flow, NativeFormat.of(flow).to_native)
        step, model, accepted = self._compile(cut, chain(), rows, {})
        self.original[cut:].require_alike(rows.native, given)
        return Back.of(piped(step, model), flow, accepted[:1].x)

    def _table(self, x: Any) -> Table:
        return Table(self.schema, *(x if isinstance(x, TextMatrix) else (x, self.table.words)))

    def _start(self) -> tuple[Step, SampleRows]:
        """A step that hashes words and rounds as `feed` does, and the rows that it is checked on."""
        given = self.feed(self.table[:1])
        frame = given.select_dtypes("category") if hasattr(given, "columns") else ()
        # Among dicts, a key that holds both numbers and text reaches its step as words.
        has_words = [i.kind == "text" or (i.verbatim and isinstance(given, list)) for i in self.schema.inputs]
        columns = tuple(
            FlowColumn(categories=i.categories if i.name in frame else (), origin=i.name)
            if i.kind == "number"
            else FlowColumn("text" if has_words[j] else "category", 1, i.categories, i.name, j in self.hashed)
            for j, i in enumerate(self.schema.inputs)
        )
        names = tuple(map(str, given.columns)) if hasattr(given, "columns") else None
        types = list(given.dtypes) if names else [getattr(given, "dtype", None)]
        is_float32 = "float32" in types and "float64" not in types
        flow = Flow(columns, "float32" if is_float32 else "float64", names=names, flat=np.ndim(given) == 1)
        narrow = frozenset(
            name for name, dtype in zip(names or (), types, strict=False) if dtype == "float32"
        )
        flow = flow.replace(float32=frozenset() if is_float32 else narrow, nan_in_dicts=self.nan_in_dicts)
        rounded = [
            not column.raw and (is_float32 or j in self.rounded or (names is not None and names[j] in narrow))
            for j, column in enumerate(columns)
        ]
        exprs = [
            expr.then(op.FLOAT32) if is_rounded else expr
            for expr, is_rounded in zip(identity_exprs(flow), rounded, strict=True)
        ]
        text = flow.has("text")
        x = TextMatrix(self.table.values, self.table.words) if text or self.hashed else self.table.values
        first = Columnwise.of(exprs, text=text) if is_float32 or any(rounded) else chain()
        if self.hashed:
            first = chain(HashWords(tuple(self.hashed), tuple(self.hashed.values()), text), first)
        return first, SampleRows(x, flow, lambda x: self.feed(self._table(x)))

    def _compile(
        self, start: int, first: Step, given: SampleRows, fronts: dict[int, tuple[Step, Flow]]
    ) -> tuple[Step, Model, SampleRows]:
        """Import the steps from `start` on, and verify each on its own input, then all together.

        Returns the transformers as one step, the model, and the given rows that they accept. Each verified
        prefix of the steps is recorded in `fronts`, under its length.
        """
        done, pending, checked, rows, flow = chain(), first, start, given, given.flow
        for index in range(start, self.last):
            step, flow = import_step(self.original.steps[index], flow)
            pending = chain(pending, step)
            # Unencoded categories, mixed dtypes and gaps cannot be converted between the two sides, so a step
            # that gives them is verified together with the next.
            if not (flow.flat or flow.float32 or flow.gaps) and not any(
                column.raw for column in flow.columns
            ):
                _, rows = verify_step(pending, flow, self.original[checked : index + 1], rows)
                done, pending, checked = chain(done, pending), chain(), index + 1
                if not flow.stores_zeros:  # A native step would be handed the matrix without them.
                    fronts[checked] = done, flow
            self.reached = max(self.reached, index + 1)
        model = import_model(self.original.steps[-1], flow, self.original.method)
        accepted = verify_model(piped(pending, model), self.original[checked:], rows)
        done = chain(done, pending)
        if checked > start:
            accepted = verify_model(piped(done, model), self.original[start:], given)
        return done, model, accepted
