"""Importers: each reads a fitted object of one family and gives its neutral form, or raises `Unsupported`.

    def transformer(fitted, flow: Flow) -> tuple[Step, Flow]
    def model(fitted, flow: Flow, method: Method) -> Model

An importer is handed plain numbers, one column for each of the original's, unless `@takes` says that it can
do with less. A wrapper takes anything, and calls `import_model` or `import_step` for what it holds.
"""

import contextlib
import importlib
from collections.abc import Callable
from typing import Any, Literal, TypeVar

from ensembles.engine.compose import after, chain
from ensembles.engine.flow import Flow, Unsupported
from ensembles.engine.forms import as_dense, require_numbers
from ensembles.engine.importers.table import MODELS, TRANSFORMERS
from ensembles.engine.step import Method, Model, Step

F = TypeVar("F", bound=Callable[..., Any])


def takes(*forms: Literal["codes", "csr", "raw"]) -> Callable[[F], F]:
    """Declare that an importer takes codes, a `Csr`, or raw category and text columns."""

    def declare(importer: F) -> F:
        importer.__dict__["forms"] = forms
        return importer

    return declare


def type_name(fitted: object) -> str:
    return f"{type(fitted).__module__.partition('.')[0]}.{type(fitted).__name__}"


def gives_frames(fitted: object) -> bool:
    """Whether `set_output` has made a transformer give data frames."""
    return bool(getattr(fitted, "_sklearn_output_config", {}).get("transform", "default") != "default")


def _call(table: dict[str, tuple[str, ...]], fitted: Any, flow: Flow, *more: Any) -> tuple[Step, Any]:
    """The step that gives the importer the form that it takes, and what the importer returns."""
    name = type(fitted).__name__
    entry = next((entry for entry, names in table.items() if type_name(fitted) in names), None)
    if entry is None:
        raise Unsupported(f"{name} has no compiled form")
    module, function = entry.split(":")
    importer = getattr(importlib.import_module(f"{__name__}.{module}"), function)
    forms = getattr(importer, "forms", ())
    steps: tuple[Step, ...] = ()
    try:
        if "raw" not in forms:
            require_numbers(flow)
        if ("csr" if flow.csr else "codes") not in forms:
            steps, flow = as_dense(flow)
        return chain(*steps), importer(fitted, flow, *more)
    except Unsupported as error:
        raise Unsupported(f"{name}: {error}") from None


def import_step(fitted: Any, flow: Flow) -> tuple[Step, Flow]:
    """The step that does what `fitted.transform` does, and the flow after it."""
    first, (step, flow) = _call(TRANSFORMERS, fitted, flow)
    if gives_frames(fitted) and hasattr(fitted, "get_feature_names_out"):
        with contextlib.suppress(AttributeError):  # a Pipeline with a step that does not name its columns
            flow = flow.but(names=tuple(fitted.get_feature_names_out()))
    return chain(first, step), flow


def import_model(fitted: Any, flow: Flow, method: Method) -> Model:
    """The model that gives what this method of `fitted` gives."""
    return after(*_call(MODELS, fitted, flow, method))
