"""Records are read through experiments and past decisions, so these tests use the experiments' server."""

from tests.votary.experiments.conftest import lab, recording, regression

__all__ = ["lab", "recording", "regression"]
