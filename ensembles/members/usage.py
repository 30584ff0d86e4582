"""Follows each input column through a model's steps, to see what the model takes it for."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ensembles.data.schema import Input, Kind, Label
from ensembles.members.adapters import Applied, Dummies, Encoded
from ensembles.members.categories import catboost_kinds, trained_categories
from ensembles.members.feed import Holding
from ensembles.members.formats.onnx import OnnxModel
from ensembles.members.introspection import (
    RESHAPERS,
    is_foreign,
    is_vectoriser,
    library,
    names_of,
    steps_of,
    width_of,
)
from ensembles.members.typical import typical_values

# For each column that a step is handed: the input that it still is, or None once it has been computed.
Origins = list[int | None]

_ENCODERS = ("OneHotEncoder", "OrdinalEncoder", "TargetEncoder")
# Where a wrapper keeps the models that it hands its own rows to.
_INNER: dict[str, Callable[[Any], list[Any]]] = {
    "CalibratedClassifierCV": lambda model: [model.calibrated_classifiers_[0].estimator],
    "TransformedTargetRegressor": lambda model: [model.regressor_],
    **dict.fromkeys(
        ("FixedThresholdClassifier", "TunedThresholdClassifierCV", "SelfTrainingClassifier"),
        lambda model: [getattr(model, "estimator_", model.estimator)],
    ),
    **dict.fromkeys(
        ("VotingClassifier", "VotingRegressor", "StackingClassifier", "StackingRegressor"),
        lambda model: model.estimators_,
    ),
    **dict.fromkeys(("OneVsRestClassifier", "OneVsOneClassifier"), lambda model: model.estimators_[:1]),
}


@dataclass
class Usage:
    """What has been seen of the inputs, by position. One that is not in `uses` is dropped by the model."""

    names: list[str]
    column: Callable[[str], Any] = lambda name: None  # of `data`, if there is any
    markers: dict[int, Label] = field(default_factory=dict)  # what an imputer takes for missing, such as "?"
    uses: dict[int, Input] = field(default_factory=dict)
    typicals: dict[int, Label] = field(default_factory=dict)
    holdings: dict[int, Holding] = field(default_factory=dict)
    passing: set[int] = field(default_factory=set)  # asked for by `dummies` or `before`, used or not
    opaque: set[int] = field(default_factory=set)  # handed to code of the user's own

    def follow(self, steps: list[Any], origins: Origins) -> Origins:
        """The origins of what these steps give. An empty list says that none of it is still an input."""
        for index, step in enumerate(steps):
            if all(origin is None for origin in origins):
                break
            if is_foreign(step):
                return self._foreign(steps[index + 1 :], origins)
            origins = self._step(step, origins)
        return origins

    def use(self, origin: int | None, kind: Kind = "number", categories: tuple[Label, ...] = ()) -> None:
        if origin is not None:
            new = Input(self.names[origin], kind, categories)
            self.uses[origin] = self.uses[origin].joined(new) if origin in self.uses else new

    def _step(self, step: Any, origins: Origins) -> Origins:
        name = type(step).__name__
        if isinstance(step, Dummies | Applied):
            return self._adapter(step, origins)
        if name == "ColumnTransformer":
            return self._columns(step, origins)
        if name == "FeatureUnion":
            for _, branch in (pair for pair in step.transformer_list if pair[1] != "drop"):
                self._as_numbers(self.follow(steps_of(branch), origins))
        elif name == "FunctionTransformer" and step.func in RESHAPERS:
            return origins
        elif name == "SimpleImputer":
            return self._imputer(step, origins)
        elif name in _ENCODERS or isinstance(step, Encoded):
            for origin, categories in zip(origins, step.categories_, strict=True):
                self._categories(origin, categories)
        elif is_vectoriser(step):
            self.use(origins[0], "text")
        elif name in _INNER:
            for inner in _INNER[name](step):
                self._as_numbers(self.follow(steps_of(inner), origins))
        elif getattr(step, "_preprocessor", None) is not None:  # histogram boosting with categories
            self._as_numbers(self._columns(step._preprocessor, origins))
        else:
            self._model(step, origins)
        return []

    def _as_numbers(self, origins: Origins) -> None:
        for origin in origins:
            self.use(origin)

    def _model(self, step: Any, origins: Origins) -> None:
        kinds: dict[int, Kind] = {}
        if library(step) == "catboost":
            kinds = catboost_kinds(step)
        elif isinstance(step, OnnxModel):
            kinds = {j: "category" for j, dtype in enumerate(step.types) if dtype.kind == "O"}
        trained = trained_categories(step, lambda: self._texts(origins))
        for j, origin in enumerate(origins):
            if j in trained and origin is not None:
                self._categories(origin, trained[j])
                self.holdings[origin] = "category"
            else:
                self.use(origin, kinds.get(j, "number"))
        if any(origin is not None and origin not in self.typicals for origin in origins):
            self._typical(origins, typical_values(step, len(origins)))

    def _texts(self, origins: Origins) -> dict[int, Any]:
        cells = {j: self.column(self.names[o]) for j, o in enumerate(origins) if o is not None}
        return {j: each for j, each in cells.items() if each is not None and each.dtype.kind == "O"}

    def _typical(self, origins: Origins, values: dict[int, Any]) -> None:
        for j, origin in enumerate(origins):
            if origin is not None and (value := values.get(j)) is not None and value == value:
                self.typicals.setdefault(origin, value.item() if isinstance(value, np.generic) else value)

    def _categories(self, origin: int | None, categories: Any) -> None:
        cells = [c.item() if isinstance(c, np.generic) else c for c in categories]
        known = tuple(c for c in cells if isinstance(c, Label) and c == c)
        numbers = getattr(categories, "dtype", None) != np.dtype(object) and str not in map(type, known)
        self.use(origin, "number" if numbers else "category", known)
        if origin is not None and any(cell is None for cell in cells):
            self.holdings[origin] = "none"

    def _imputer(self, step: Any, origins: Origins) -> Origins:
        if step.strategy != "constant":
            self._typical(origins, dict(enumerate(step.statistics_)))
        if step.missing_values is None:
            self.holdings |= {origin: "none" for origin in origins if origin is not None}
        elif isinstance(step.missing_values, Label) and step.missing_values == step.missing_values:
            self.markers |= {origin: step.missing_values for origin in origins if origin is not None}
        kept = [step.keep_empty_features or value == value for value in step.statistics_.tolist()]
        self._as_numbers([origin for origin, keep in zip(origins, kept, strict=True) if not keep])
        added = len(step.indicator_.features_) if step.add_indicator else 0
        return [origin for origin, keep in zip(origins, kept, strict=True) if keep] + [None] * added

    def _columns(self, step: Any, origins: Origins) -> Origins:
        given: Origins = []
        for name, branch, _ in step.transformers_:
            picked = [origins[j] for j in step._transformer_to_input_indices[name]]
            if picked and not (isinstance(branch, str) and branch == "drop"):
                width = step.output_indices_[name].stop - step.output_indices_[name].start
                given += self.follow(steps_of(branch), picked) or [None] * width
        return given

    def _adapter(self, step: Dummies | Applied, origins: Origins) -> Origins:
        self.passing.update(origin for origin in origins if origin is not None)
        by_name = dict(zip(step.feature_names_in_, origins, strict=True))
        if isinstance(step, Dummies):
            for name, categories in step.categories.items():
                self._categories(by_name.pop(name), categories)
        else:
            given = self.follow(steps_of(step.step), [by_name.pop(name) for name in step.takes])
            by_name |= dict(zip(step.gives, given, strict=False))
        return [by_name.get(name) for name in step.names]

    def _foreign(self, later: list[Any], origins: Origins) -> Origins:
        """Such code may turn anything into anything, so the steps after it only hint at typical values."""
        held = [origin for origin in origins if origin is not None]
        first = next((i for i, step in enumerate(later) if not is_foreign(step)), None)
        if first is not None and is_vectoriser(later[first]) and len(held) == 1:
            self.use(held[0], "text")
            return []
        self.opaque.update(held)
        for origin in held:
            self.use(origin, "any")
        if first is not None:
            own = ["" if origin is None else self.names[origin] for origin in origins]
            names = names_of(later[first]) or (own if width_of(later[first]) == len(own) else [])
            hints = Usage(names)
            hints.follow(later[first:], list(range(len(names))))
            examples = {names[j]: hints.input(j).example for j in hints.uses}
            self._typical(origins, {j: examples.get(name) for j, name in enumerate(own)})
        return []

    def input(self, origin: int) -> Input:
        column = self.uses.get(origin, Input(self.names[origin], "any"))
        typical = self.typicals.get(origin)
        if column.categories:
            marker = self.markers.get(origin)
            if marker is not None and (column.kind == "category" or not isinstance(marker, str)):
                column = replace(column, categories=tuple(dict.fromkeys((*column.categories, marker))))
            typical = (
                column.categories[column.labels.exact[typical]] if typical in column.categories else None
            )
        elif column.kind == "number" and isinstance(typical, str):
            typical = None
        elif isinstance(typical, float):
            # Rounded, so that it reads well and tells nothing of any one row.
            typical = float(f"{round(typical, 12):.3g}")
            typical = int(typical) if typical.is_integer() and abs(typical) < 1e15 else typical
        return replace(column, typical=column.typical if typical is None else typical)
