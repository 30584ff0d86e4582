"""The steps that a member's `dummies` and `before` stand for."""

from typing import Any

from ensembles.engine.columns import UNKNOWN, lanes_of
from ensembles.engine.compose import beside, chain
from ensembles.engine.flow import Column, Flow
from ensembles.engine.forms import as_dense
from ensembles.engine.importers import import_step, takes
from ensembles.engine.importers.lanes import made, select
from ensembles.engine.step import Step


def _places(fitted: Any, flow: Flow) -> dict[str, int]:
    return {name: j for j, name in enumerate(flow.names or fitted.feature_names_in_)}


def _handed_on(fitted: Any, flow: Flow) -> Flow:
    return flow.but(names=None if fitted.bare else tuple(fitted.names), sparse=False)


@takes("raw")
def dummies(fitted: Any, flow: Flow) -> tuple[Step, Flow]:
    places, given = _places(fitted, flow), lanes_of(flow)
    lanes, columns = [], []
    for name in fitted.names:
        source, values = fitted.made.get(name, (name, None))
        lane, column = given[places[source]], flow.columns[places[source]]
        if values is not None:
            lane = lane.recode(column, dict.fromkeys(values, 1.0), 0.0, float(not values))
            column = Column(origin=column.origin)
        lanes.append(lane)
        columns.append(column)
    step, result = made(lanes, columns, dtype=flow.dtype)
    return step, _handed_on(fitted, result)


@takes("raw")
def applied(fitted: Any, flow: Flow) -> tuple[Step, Flow]:
    places = _places(fitted, flow)
    pick, picked = select(flow, [places[name] for name in fitted.takes])
    step, result = import_step(fitted.step, picked)
    expand, result = as_dense(result)
    both, joined = beside(
        [(chain(pick, step, *expand), result), made(lanes_of(flow), flow.columns, dtype=flow.dtype)]
    )
    order = {name: len(fitted.gives) + j for name, j in places.items()}
    order |= {name: j for j, name in enumerate(fitted.gives)}
    arrange, arranged = select(joined, [order[name] for name in fitted.names])
    return chain(both, arrange), _handed_on(fitted, arranged)


@takes("raw")
def encoded(fitted: Any, flow: Flow) -> tuple[Step, Flow]:
    lanes = []
    for lane, column, known in zip(lanes_of(flow), flow.columns, fitted.categories_, strict=True):
        codes = {value: float(code) for code, value in enumerate(known.tolist())}
        missing = next((code for value, code in codes.items() if value is None or value != value), UNKNOWN)
        present = {value: code for value, code in codes.items() if value is not None and value == value}
        lanes.append(lane.recode(column, present, UNKNOWN, missing))
    return made(lanes)
