"""scikit-learn's Pipeline, as a transformer or as a model."""

from typing import Any

from ensembles.engine.flow import Flow
from ensembles.engine.importers import import_model, import_step, takes
from ensembles.engine.step import Method, Model, Step
from ensembles.engine.steps.compose import chain, piped


def import_steps(named: list[tuple[str, Any]], flow: Flow) -> tuple[Step, Flow]:
    steps = []
    for _, fitted in named:
        if fitted not in (None, "passthrough"):
            step, flow = import_step(fitted, flow)
            steps.append(step)
    return chain(*steps), flow


@takes("codes", "csr", "raw")
def transformer(fitted: Any, flow: Flow) -> tuple[Step, Flow]:
    return import_steps(fitted.steps, flow)


@takes("codes", "csr", "raw")
def model(fitted: Any, flow: Flow, method: Method) -> Model:
    step, flow = import_steps(fitted.steps[:-1], flow)
    return piped(step, import_model(fitted.steps[-1][1], flow, method))
