import pytest

from tests.servers import Server, write_models


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One server for all tests, with `churn` and `spend`. Change neither; add ensembles under other names."""
    with Server(write_models(tmp_path_factory.mktemp("models")), mlflow_ensemble="churn") as running:
        yield running
