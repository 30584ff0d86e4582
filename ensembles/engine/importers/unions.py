"""ColumnTransformer and FeatureUnion."""

from typing import Any

from ensembles.engine.flow import Flow, Unsupported
from ensembles.engine.importers import import_step, takes
from ensembles.engine.importers.column_tools import multiplied, rounded, select
from ensembles.engine.step import Step
from ensembles.engine.steps.columnwise import Columnwise, identity_exprs
from ensembles.engine.steps.compose import beside, chain
from ensembles.engine.steps.conversions import require_numbers


@takes("codes", "csr", "raw")
def column_transformer(fitted: Any, flow: Flow) -> tuple[Step, Flow]:
    names = getattr(fitted, "feature_names_in_", None)
    places = {name: j for j, name in enumerate(flow.names or ())}
    branches = []
    for name, transformer, columns in fitted.transformers_:
        wanted = [int(j) for j in fitted._transformer_to_input_indices[name]]
        if transformer == "drop" or not wanted:
            continue
        if names is not None and places:
            wanted = [places[names[j]] for j in wanted]
        first, picked = select(flow, wanted)
        picked = picked.replace(flat=True, names=None) if isinstance(columns, str | int) else picked
        branches.append(_branch(fitted, name, transformer, first, picked))
    step, joined = _joined(branches)
    return step, joined.replace(sparse=bool(fitted.sparse_output_))


@takes("codes", "csr", "raw")
def feature_union(fitted: Any, flow: Flow) -> tuple[Step, Flow]:
    # Starting every branch with a `Columnwise` lets the branches that are only columnwise fuse into one step.
    first = chain() if flow.csr else Columnwise.of(identity_exprs(flow), text=flow.has("text"))
    kept = [(name, transformer) for name, transformer in fitted.transformer_list if transformer != "drop"]
    return _joined([_branch(fitted, name, transformer, first, flow) for name, transformer in kept])


def _branch(fitted: Any, name: str, transformer: Any, first: Step, flow: Flow) -> tuple[Step, Flow]:
    steps = [first]
    if transformer != "passthrough":
        step, flow = import_step(transformer, flow)
        steps.append(step)
    if (weight := (fitted.transformer_weights or {}).get(name)) is not None:
        require_numbers(flow)
        step, flow = multiplied(flow, rounded(weight, flow.dtype))
        steps.append(step)
    return chain(*steps), flow


def _joined(branches: list[tuple[Step, Flow]]) -> tuple[Step, Flow]:
    if not branches:
        raise Unsupported("it gives no columns")
    return beside(branches)
