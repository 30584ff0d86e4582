"""The store is the truth: versions, which one is live, and their files, shared by all replicas."""

from votary.store.catalog import Experiment, State
from votary.store.store import Store

__all__ = ["Experiment", "State", "Store"]
