"""The store, which all replicas share as their source of truth: versions, the live one, and their files."""

from votary.store.catalog import Experiment, State
from votary.store.store import Store

__all__ = ["Experiment", "State", "Store"]
