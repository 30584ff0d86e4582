"""The store, which all replicas share as their source of truth: versions, the live one, and their files."""

from votary.store.catalog import State, StoredExperiment
from votary.store.store import Store

__all__ = ["State", "Store", "StoredExperiment"]
