"""Feature selection, linear projections, polynomial features and FunctionTransformer."""

import itertools
import math
from typing import Any

import numpy as np
import sklearn
from sklearn.utils import get_tags
from sklearn.utils.fixes import parse_version

from ensembles.engine.flow import Flow, Unsupported
from ensembles.engine.importers import gives_frames, takes
from ensembles.engine.importers.column_tools import as_matrix, finite, rounded, select
from ensembles.engine.kernels import columnwise as op
from ensembles.engine.step import Step
from ensembles.engine.steps.columnwise import Columnwise, identity_exprs
from ensembles.engine.steps.compose import chain
from ensembles.engine.steps.conversions import MAX_DENSE_WIDTH, as_dense, require_numbers
from ensembles.engine.steps.functions import FUNCTIONS, Function, Products, function_named
from ensembles.engine.steps.network import linear


@takes("codes", "csr")
def selector(fitted: Any, flow: Flow) -> tuple[Step, Flow]:
    step, picked = select(flow, fitted.get_support(indices=True).tolist())
    # Before scikit-learn 1.10, a selector that takes and gives data frames does not validate its input.
    if not (flow.names and gives_frames(fitted) and parse_version(sklearn.__version__).release < (1, 10)):
        step = chain(finite(flow, allow_nan=get_tags(fitted).input_tags.allow_nan), step)
    return step, as_matrix(picked)


def _projected(flow: Flow, weights: Any, shift: Any = 0.0, scale: Any = 1.0) -> tuple[Step, Flow]:
    """`(x @ weights - shift) / scale`."""
    if np.result_type(flow.dtype, weights) == np.float32:
        raise Unsupported("it adds in float32, in an order that only its own library follows")
    weights, shift = np.asarray(weights, dtype=np.float64), np.asarray(shift, dtype=np.float64)
    projected = Flow.numbers(weights.shape[1]).replace(projected=True)
    return linear(flow, weights / scale, -shift / scale), projected


@takes("codes", "csr")
def pca(fitted: Any, flow: Flow) -> tuple[Step, Flow]:
    scale = np.sqrt(fitted.explained_variance_)
    scale = np.maximum(scale, np.finfo(scale.dtype).eps) if fitted.whiten else 1.0
    return _projected(flow, fitted.components_.T, fitted.mean_[None] @ fitted.components_.T, scale)


@takes("codes", "csr")
def projection(fitted: Any, flow: Flow) -> tuple[Step, Flow]:
    return _projected(flow, fitted.components_.T)


@takes("codes", "csr")
def ica(fitted: Any, flow: Flow) -> tuple[Step, Flow]:
    return _projected(flow, fitted.components_.T, fitted.components_ @ fitted.mean_ if fitted.whiten else 0.0)


@takes("codes", "csr")
def lda(fitted: Any, flow: Flow) -> tuple[Step, Flow]:
    weights = fitted.scalings_[:, : fitted._max_components]
    return _projected(flow, weights, fitted.xbar_ @ weights if fitted.solver == "svd" else 0.0)


def polynomial(fitted: Any, flow: Flow) -> tuple[Step, Flow]:
    if flow.sparse and fitted.n_output_features_ > MAX_DENSE_WIDTH:
        raise Unsupported(f"it gives {fitted.n_output_features_:,} sparse columns")
    low, high = (1, fitted.degree) if np.ndim(fitted.degree) == 0 else fitted.degree
    choose: Any = (
        itertools.combinations if fitted.interaction_only else itertools.combinations_with_replacement
    )
    degrees = [0] * fitted.include_bias + list(range(max(low, 1), high + 1))
    # The original multiplies a dense term from its last factor, and a sparse one from its first.
    terms = [
        (term if flow.sparse else term[::-1]) + (-1,) * (max(high, 1) - degree)
        for degree in degrees
        for term in choose(range(flow.width), degree)
    ]
    step = chain(finite(flow), Products(np.array(terms, dtype=np.int64), flow.dtype))
    return step, Flow.numbers(len(terms), flow.dtype).replace(sparse=flow.sparse)


@takes("codes", "csr", "raw")
def function(fitted: Any, flow: Flow) -> tuple[Step, Flow]:
    first, applied, options = chain(), fitted.func, fitted.kw_args or {}
    if fitted.validate:
        require_numbers(flow)
        first, flow = finite(flow), as_matrix(flow)
    if flow.names and fitted.feature_names_out is not None:
        flow = flow.replace(names=tuple(fitted.get_feature_names_out(flow.names)))
    if applied is None:
        return first, flow
    if applied in (np.asarray, np.array) and not (options or flow.sparse):
        return first, flow.replace(names=None)
    if applied is np.ravel and flow.width == 1 and not (options or flow.sparse):
        return first, flow.replace(names=None, flat=True)
    name = getattr(applied, "__name__", type(applied).__name__)
    clips = applied is np.clip and options.keys() == {"a_min", "a_max"} and not flow.sparse
    if not clips and (options or name not in FUNCTIONS or applied is not function_named(name)):
        raise Unsupported(f"its function, {name}, has no compiled form")
    require_numbers(flow)
    steps, flow = ((), flow) if flow.csr and flow.sparse else as_dense(flow)
    if clips:
        return chain(first, *steps, _clip(flow, **options)), flow
    step = Function(name, flow.dtype, min(flow.width, 30) if flow.csr else flow.width)
    return chain(first, *steps, step), flow if isinstance(applied, np.ufunc) else flow.replace(names=None)


def _clip(flow: Flow, a_min: Any, a_max: Any) -> Step:
    if np.ndim(a_min) or np.ndim(a_max):
        raise Unsupported("it clips to bounds that are not single numbers")
    low = -math.inf if a_min is None else rounded(a_min, flow.dtype)
    high = math.inf if a_max is None else rounded(a_max, flow.dtype)
    return Columnwise.of([expr.then(op.CLIP, low, high) for expr in identity_exprs(flow)])
