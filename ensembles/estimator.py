"""The ensemble that `load` and `build` return: a fitted scikit-learn estimator, which also draws itself."""

import os
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from html import escape
from pathlib import Path
from typing import Any, NoReturn, Self, cast

import numpy as np
from numpy.typing import NDArray

from ensembles.builds.assembly import Built
from ensembles.builds.builder import silent
from ensembles.bundles.originals import Originals
from ensembles.bundles.saving import save
from ensembles.combiners.combiner import Combiner
from ensembles.compare.comparison import compare
from ensembles.compare.display import SHOWN_SCORES, number
from ensembles.compare.page import page, steps_achieved, table
from ensembles.data.table import Floats
from ensembles.ensemble import Ensemble
from ensembles.errors import InputError, VotaryError
from ensembles.members import Member
from ensembles.native_copies import NativeCopies
from ensembles.result import Result

SHOWN_MEMBERS = 50


class Comparison(dict[str, Any]):
    """What `votary compare --json` prints. A notebook draws it as `votary compare --html` does."""

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles out of the notebook.
        whole = escape(page("Ensemble", self))
        return f'<iframe sandbox srcdoc="{whole}" width="100%" height="900"></iframe>'


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Estimator(Ensemble):
    built: Built
    originals: Originals

    @classmethod
    def of(cls, built: Built, originals: Originals) -> Self:
        # scikit-learn's tools pickle an estimator to use several cores, so it cannot keep its builder.
        load_model = partial(_meta_learner, built.ensemble.combiner)
        built = replace(built, fit_data=replace(built.fit_data, load_model=load_model))
        own = {field.name: getattr(built.ensemble, field.name) for field in fields(Ensemble)}
        return cls(**own, built=built, originals=originals)

    @cached_property
    def _native_copies(self) -> NativeCopies:
        return NativeCopies(self)

    def _result(self, rows: Any) -> Result:
        return super()._result(rows) if self.compiled else self._native_copies.result(rows, votes=True)

    def _probabilities(self, rows: Any) -> Floats:
        if self.compiled:
            return super()._probabilities(rows)
        return cast(Floats, self._native_copies.result(rows, votes=False).probabilities)

    def save(self, path: str | os.PathLike[str], *, data: bool = True) -> None:
        """Write a bundle, which `load` and any server take. `data=False` leaves out every real row."""
        save(self.built, self.originals, Path(path), data=data)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy, for which an abstention is wrong, or R² for a regression."""
        from sklearn.metrics import accuracy_score, r2_score

        from ensembles.tables import encode_labels

        truth, predictions = encode_labels(y, self.classes), self._result(X).predictions
        if len(truth) != len(predictions):
            raise InputError(
                f"`X` has {len(predictions):,} rows and `y` has {len(truth):,}. Give one label for each."
            )
        metric = r2_score if self.is_regression else accuracy_score
        return float(metric(truth, predictions, sample_weight=sample_weight))

    def compare(self, metric: str | dict[str, Any] | None = None) -> Comparison:
        """Cross-validate every member and combiner on `data`, and recommend one, as `votary compare` does."""
        return Comparison(compare(self.built.fit_data, self.built.options, metric, silent))

    def fit(self, X: Any, y: Any = None, **params: Any) -> NoReturn:
        """Raises an error, so that a cross-validation cannot seem to have trained on each fold."""
        raise VotaryError(
            "An ensemble is already fitted. Make another with `ensembles.build`, or wrap this one in "
            "scikit-learn's `FrozenEstimator` for a tool that calls `fit`.",
            code="already_fitted",
        )

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {}

    @property
    def n_features_in_(self) -> int:
        """The number of input columns."""
        return len(self.schema)

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        """The input columns' names. It is absent if the members were trained on bare arrays."""
        if self.schema.positional:
            raise AttributeError("The members were trained on bare arrays, so the inputs have no names.")
        return np.array(self.schema.names, dtype=object)

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_clone__(self) -> Self:
        """An ensemble never changes, so it can stand for its own clone."""
        return self

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, InputTags, RegressorTags, Tags, TargetTags

        return Tags(
            estimator_type="regressor" if self.is_regression else "classifier",
            target_tags=TargetTags(required=True),
            classifier_tags=None if self.is_regression else ClassifierTags(),
            regressor_tags=RegressorTags() if self.is_regression else None,
            input_tags=InputTags(allow_nan=True, categorical=True, string=True),
        )

    def _repr_html_(self) -> str:
        described = self.description
        whole = {
            "type": described["combiner"]["kind"],
            "compiled": self.compiled,
            "scores": described["scores"],
        }
        parts = [*list(described["members"].items())[:SHOWN_MEMBERS], ("(ensemble)", whole)]
        shown = [name for name in SHOWN_SCORES if name in (described["scores"] or ())]
        rows = [
            {
                "member": name,
                "type": part["type"],
                "compiled": "yes" if part["compiled"] else "no",
                "weight": number(part.get("weight")),
                **{score: number((part.get("scores") or {}).get(score)) for score in shown},
            }
            for name, part in parts
        ]
        gives = f"{len(self.classes)} classes" if self.classes else "a number"
        summary = f"{len(self.members):,} members, from {len(self.schema):,} inputs to {gives}."
        summary += f" Scores are on the {described['data_rows']:,} rows of its data." if shown else ""
        return f"<div><p>{summary}</p>{table(rows)}{steps_achieved(described.get('achieved', {}))}</div>"


def _meta_learner(combiner: Combiner, file: str) -> Member:
    """The stack's fitted `model`, which is the only file that a combiner loads."""
    return combiner.models[0]
