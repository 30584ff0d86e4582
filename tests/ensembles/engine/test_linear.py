"""Linear models, perceptrons, naive Bayes and discriminant analysis against scikit-learn."""

import numpy as np
import pytest
from sklearn import linear_model as lm
from sklearn.compose import make_column_transformer
from sklearn.cross_decomposition import PLSRegression
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, ComplementNB, GaussianNB, MultinomialNB
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC, LinearSVR

import ensembles
from ensembles.data.from_frames import as_table
from ensembles.engine.compiler import compile_model
from ensembles.engine.importers.supported import MODELS
from ensembles.errors import InputError
from ensembles.members import member_of
from tests.ensembles.engine.parity import assert_compiles
from tests.ensembles.engine.samples import (
    assert_alone_as_in_a_batch,
    check,
    encoded,
    fitted,
    mixed,
    numbers,
    texts,
    values,
)
from tests.ensembles.samples import saved

# Some of these are on their way out of scikit-learn, which says so when they are made.
pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated:FutureWarning")

OTHERS = {kind.__name__: kind for kind in (LinearSVC, LinearSVR, PLSRegression, LinearDiscriminantAnalysis)}


def listed(importer):
    names = [name.removeprefix("sklearn.") for name in MODELS[importer]]
    return [OTHERS.get(name) or getattr(lm, name) for name in names if name in OTHERS or hasattr(lm, name)]


def perceptron(layers, kind=MLPClassifier, **options):
    return kind(hidden_layer_sizes=layers, max_iter=8, learning_rate_init=0.02, random_state=0, **options)


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("kind", listed("linear:classifier"))
def test_linear_classifiers_agree(kind, classes):
    check(kind(Cs=2, cv=2) if kind is lm.LogisticRegressionCV else kind(), numbers(), classes)


@pytest.mark.parametrize("kind", listed("linear:regressor"))
def test_linear_regressors_agree(kind):
    check(kind().set_params(alpha=0.01) if "alpha" in kind().get_params() else kind(), numbers() + 2)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "model",
    [
        lm.SGDClassifier("log_loss", alpha=0.1, random_state=0),
        lm.SGDClassifier("modified_huber", random_state=0),
        lm.LogisticRegression(fit_intercept=False),
        GaussianNB(),
        QuadraticDiscriminantAnalysis(reg_param=0.1),
        BernoulliNB(binarize=0.3),
        *(perceptron((9, 5), activation=name) for name in ("identity", "relu", "tanh", "logistic")),
    ],
    ids=str,
)
def test_probabilities_agree_on_numbers_and_on_categories(model, classes):
    check(model, numbers(), classes)
    check(encoded(model), mixed(), classes)


@pytest.mark.parametrize("layers", [(), (1,), (33,), (70, 3, 40)])
@pytest.mark.parametrize("width", [1, 8, 131])
def test_layers_of_any_shape_agree(layers, width):
    check(perceptron(layers, MLPRegressor), numbers(width=width))


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("bias", [-1, 0, 1])  # few, about half and most of the units are active
def test_wide_layers_agree_whether_or_not_they_skip_zeros(bias, dtype):
    x = numbers(250).astype(dtype)
    model = fitted(perceptron((171, 530, 70), MLPRegressor).set_params(max_iter=1), x)
    for intercepts in model.intercepts_:
        intercepts += bias
    member = member_of("model", model)
    assert member.compiled
    found, expected = values(member, x).ravel(), model.predict(x)
    np.testing.assert_allclose(found, expected, atol=np.abs(expected).max() * 100 * np.finfo(dtype).eps)
    assert [values(member, x[i : i + 1]).item() for i in range(9)] == found[:9].tolist()


@pytest.mark.parametrize(
    "model",
    [
        lm.TweedieRegressor(power=1.5),
        lm.RANSACRegressor(random_state=0),
        perceptron((5,), MLPRegressor, loss="poisson"),
    ],
    ids=str,
)
def test_regressors_with_a_link_or_ransac_agree(model):
    check(encoded(model, sparse=True), mixed())


@pytest.mark.parametrize(
    "model",
    [MultinomialNB(), ComplementNB(norm=True), BernoulliNB(binarize=1), lm.Ridge(), perceptron((40,))],
    ids=str,
)
def test_sparse_text_agrees(model):
    check(
        make_pipeline(make_column_transformer((CountVectorizer(), "text"), sparse_threshold=1), model),
        texts(),
    )


@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_a_float32_perceptron_agrees_when_it_is_fed_float32(activation):
    x = numbers(width=21).astype(np.float32)
    model = fitted(perceptron((70, 19), activation=activation), x, 2)
    compiled = compile_model(
        [model],
        member_of("model", model).schema,
        "predict_proba",
        lambda table: table.values.astype(np.float32),
    )
    assert compiled.why is None
    got, _ = compiled.program.run(as_table(compiled.program.example.schema, x), {})
    np.testing.assert_allclose(got, model.predict_proba(x), atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("before", [(), (StandardScaler(),)], ids=["alone", "scaled"])
def test_a_perceptron_computes_in_the_type_that_it_was_fitted_on(dtype, before, tmp_path):
    x = numbers(width=21).astype(dtype)
    model = fitted(make_pipeline(*before, perceptron((30,))), x, 2)
    for ensemble in (ensembles.load(saved(tmp_path, {"model": model})), ensembles.build({"model": model})):
        (member,) = ensemble.members
        assert member.program.model.steps[-1].weights[0].dtype == dtype
        np.testing.assert_allclose(values(member, x), model.predict_proba(x), atol=100 * np.finfo(dtype).eps)


def test_sparsified_coefficients_agree():
    assert_compiles(fitted(lm.LogisticRegression(), numbers()).sparsify(), numbers(20))


def test_categorical_bayes_cuts_fractions_and_refuses_codes_that_it_lacks():
    x = np.random.default_rng(0).integers(4, size=(160, 3)) + 0.0
    x[-3:, 1] = 2.9, -0.5, 3.999
    member = check(CategoricalNB(), x)
    for code in (-1, 4):
        with pytest.raises(InputError, match="outside the range"):
            values(member, np.array([[0, code, 0]]))


def test_a_missing_value_is_refused_by_row_and_column():
    member = check(encoded(lm.LogisticRegression()), mixed())
    with pytest.raises(InputError) as refusal:
        values(member, mixed())
    assert (refusal.value.code, refusal.value.row, refusal.value.column) == ("missing_value", 158, "a")


def test_scores_far_beyond_the_range_of_exp_agree():
    for classes in (2, 3):
        assert_compiles(fitted(lm.LogisticRegression(), numbers(), classes), numbers(30) * 1e4)


@pytest.mark.parametrize(
    "model",
    [
        lm.LogisticRegression(),
        perceptron((50, 9), activation="tanh"),
        GaussianNB(),
        QuadraticDiscriminantAnalysis(),
    ],
    ids=str,
)
def test_a_row_does_not_depend_on_its_batch(model):
    assert_alone_as_in_a_batch(model, numbers(400, 19))
