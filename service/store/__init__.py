"""The store is the truth: versions, which one is live, and their files, shared by every worker and replica."""

from service.store.catalog import Experiment, State
from service.store.store import Store

__all__ = ["Experiment", "State", "Store"]
