"""Bare boosters, which are wrapped so that all later code can rely on scikit-learn's API."""

from typing import Any

from ensembles.members.libraries import adapter_of


def as_estimator(model: Any) -> Any:
    """A bare booster as an estimator that answers as it does. Anything else is returned as it is."""
    return adapter_of(model).as_estimator(model)
