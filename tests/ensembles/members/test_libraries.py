"""The table of library adapters, and what every boosting library's adapter must do."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import ensembles
from ensembles.errors import BuildError
from ensembles.members.introspection import names_of, width_of
from ensembles.members.libraries import SCIKIT_LEARN, UNKNOWN, adapter_of
from tests.ensembles.members.notebook import NUMBERS, customers

X, y, _ = customers()
N, codes = X[NUMBERS], (y == "yes").astype(int)
BOOSTERS = {
    "XGBoost": ("XGBClassifier", {"n_jobs": 1}),
    "LightGBM": ("LGBMClassifier", {"n_jobs": 1, "verbose": -1}),
    "CatBoost": ("CatBoostClassifier", {"thread_count": 1, "verbose": False, "allow_writing_files": False}),
}


def unfitted(library):
    name, options = BOOSTERS[library]
    return getattr(pytest.importorskip(library.lower()), name)(n_estimators=8, **options)


def test_a_users_subclass_is_not_taken_for_its_librarys_class():
    class Mine(LogisticRegression):
        pass

    assert adapter_of(LogisticRegression()) is SCIKIT_LEARN
    assert adapter_of(Mine()) is UNKNOWN


@pytest.mark.parametrize("library", BOOSTERS)
def test_a_booster_names_its_columns_only_if_it_was_fitted_on_a_frame(library):
    named, bare = unfitted(library).fit(N, codes), unfitted(library).fit(N.to_numpy(), codes)
    adapter = adapter_of(named)
    assert adapter.name == library
    assert names_of(named) == [adapter.recorded_spelling(name) for name in NUMBERS]
    assert (names_of(bare), width_of(bare)) == (None, 2)


@pytest.mark.parametrize("library", BOOSTERS)
def test_a_boosters_typical_values_lie_among_its_training_rows(library):
    model = unfitted(library).fit(N, codes)
    typical = adapter_of(model).typical_values(model, 2)
    low, high = np.quantile(N, [0.1, 0.9], axis=0)
    assert all(low[j] < typical[j] < high[j] for j in range(2))


@pytest.mark.parametrize("library", BOOSTERS)
def test_a_booster_that_was_never_fitted_is_refused(library):
    with pytest.raises(BuildError, match="never fitted"):
        ensembles.build({"m": unfitted(library)})
