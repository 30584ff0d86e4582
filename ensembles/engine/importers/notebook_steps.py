"""Importers for the preprocessing that Votary itself adds to a member, as for `dummies` and `before`."""

from typing import Any

from ensembles.engine.flow import Flow, FlowColumn
from ensembles.engine.importers import import_step, takes
from ensembles.engine.importers.column_tools import as_frame, columnwise_step, select
from ensembles.engine.step import Step
from ensembles.engine.steps.columnwise import UNKNOWN, identity_exprs
from ensembles.engine.steps.compose import beside, chain
from ensembles.engine.steps.conversions import as_dense


def _positions(fitted: Any, flow: Flow) -> dict[str, int]:
    return {name: j for j, name in enumerate(flow.names or fitted.feature_names_in_)}


def _output_flow(fitted: Any, flow: Flow, float32: frozenset[str]) -> Flow:
    return as_frame(flow, None if fitted.bare else tuple(fitted.names), float32).replace(sparse=False)


@takes("raw")
def dummies(fitted: Any, flow: Flow) -> tuple[Step, Flow]:
    """`pandas.get_dummies`, with the columns that it made in training."""
    places, given = _positions(fitted, flow), identity_exprs(flow)
    exprs, columns = [], []
    for name in fitted.names:
        source, values = fitted.made.get(name, (name, None))
        expr, column = given[places[source]], flow.columns[places[source]]
        if values is not None:
            expr = expr.recode(column, dict.fromkeys(values, 1.0), 0.0, float(not values))
            column = FlowColumn(origin=column.origin)
        exprs.append(expr)
        columns.append(column)
    step, result = columnwise_step(exprs, columns, dtype=flow.dtype)
    return step, _output_flow(fitted, result, flow.float32)


@takes("raw")
def applied(fitted: Any, flow: Flow) -> tuple[Step, Flow]:
    """A transformer that is applied to some of the columns, while the others pass through."""
    places = _positions(fitted, flow)
    pick, picked = select(flow, [places[name] for name in fitted.takes])
    step, result = import_step(fitted.step, picked)
    expand, result = as_dense(result)
    both, joined = beside(
        [
            (chain(pick, step, *expand), result),
            columnwise_step(identity_exprs(flow), flow.columns, dtype=flow.dtype),
        ]
    )
    order = {name: len(fitted.gives) + j for name, j in places.items()}
    order |= {name: j for j, name in enumerate(fitted.gives)}
    arrange, arranged = select(joined, [order[name] for name in fitted.names])
    float32 = flow.float32.difference(fitted.gives).union(
        fitted.gives if result.dtype != joined.dtype else ()
    )
    return chain(both, arrange), _output_flow(fitted, arranged, float32)


@takes("raw")
def encoded(fitted: Any, flow: Flow) -> tuple[Step, Flow]:
    """Replaces each category by its index, and refuses unknown ones."""
    exprs = []
    for expr, column, known in zip(identity_exprs(flow), flow.columns, fitted.categories_, strict=True):
        codes = {value: float(code) for code, value in enumerate(known.tolist())}
        missing = next((code for value, code in codes.items() if value is None or value != value), UNKNOWN)
        present = {value: code for value, code in codes.items() if value is not None and value == value}
        exprs.append(expr.recode(column, present, UNKNOWN, missing))
    return columnwise_step(exprs)
