import joblib
import pytest
from sklearn.linear_model import LogisticRegression

from tests.servers import wait_for


@pytest.fixture(scope="session")
def numbered(server):
    """Adds `numbered`: fitted on a bare array, it answers 7 where the first column is positive, else 3."""
    model = LogisticRegression().fit([[-1, 1], [-1, -1], [1, 1], [1, -1]], [3, 3, 7, 7])
    joblib.dump(model, server.folder / "numbered.joblib")
    (server.folder / "numbered.yaml").write_text(
        "members: {only: numbered.joblib}\ncombiner: {kind: vote, min_share: 0.6}"
    )
    wait_for(lambda: server.http.get("/v1/ensembles/numbered").is_success)
