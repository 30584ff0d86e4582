import pytest

from ensembles.train import training
from ensembles.train.recipes import recipes


@pytest.fixture
def only(monkeypatch):
    """Limits the training to the named recipes, which keeps a test quick."""

    def limit(*names):
        monkeypatch.setattr(training, "recipes", lambda *given: {n: recipes(*given)[n] for n in names})

    return limit
