import pickle
import sys

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import ensembles
from tests.programs import run

PREDICT = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb')).predict([[0], [9]]))"


@pytest.mark.slow
def test_an_ensemble_that_has_answered_still_does_in_another_process(tmp_path):
    """scikit-learn's tools pickle an estimator to use several cores."""
    x = np.arange(10.0)[:, None]
    ensemble = ensembles.build({"m": LogisticRegression().fit(x, [0] * 5 + [1] * 5)})
    ensemble.predict(x)
    (tmp_path / "it").write_bytes(pickle.dumps(ensemble))
    assert run([sys.executable, "-c", PREDICT, tmp_path / "it"]) == "[0 1]\n"
