"""A category in another letter case, or with spaces around it, for a model that lists no categories."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import ensembles


def as_sent(frame):
    return frame.map(str).map(len)


@pytest.mark.needs("boosters")
@pytest.mark.parametrize("cause", ["nothing", "blank", "own code"])
def test_catboost_gets_the_category_that_another_member_matches(cause):
    """Blank text in training, or a member with the user's own code, keeps the column's cells as sent."""
    from catboost import CatBoostRegressor

    cities = pd.DataFrame({"city": ["Paris", "Oslo", "Lima", "" if cause == "blank" else "Rome"] * 20})
    target = np.tile([10.0, -5, 0, 3], 20)
    trees = CatBoostRegressor(
        20, cat_features=["city"], one_hot_max_size=4, verbose=0, allow_writing_files=False
    )
    models = {"trees": trees, "linear": make_pipeline(OneHotEncoder(handle_unknown="ignore"), Ridge())}
    if cause == "own code":
        models["own"] = make_pipeline(FunctionTransformer(as_sent), Ridge())
    ensemble = ensembles.build({name: model.fit(cities, target) for name, model in models.items()})
    assert ensemble.schema.inputs[0].verbatim == (cause != "nothing")
    sent = pd.DataFrame({"city": ["paris", " OSLO ", "Lima", "Bonn"]})
    meant = pd.DataFrame({"city": ["Paris", "Oslo", "Lima", "Bonn"]})
    expected = [model.predict(sent if name == "own" else meant) for name, model in models.items()]
    np.testing.assert_allclose(ensemble.predict(sent), np.mean(expected, axis=0), atol=1e-5)
