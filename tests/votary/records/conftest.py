"""Records are read through experiments and past decisions, so these tests use the experiments' server."""

from tests.votary.experiments.conftest import lab, recording, regression
from tests.votary.store.conftest import open_store, store

__all__ = ["lab", "open_store", "recording", "regression", "store"]
