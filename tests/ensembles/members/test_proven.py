"""Proves the table in formats/proven.py, and tries the guard, on files that other versions really wrote."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pytest

import ensembles
from ensembles.errors import BuildError
from ensembles.members.formats import origins, proven
from ensembles.members.formats.origins import Origin, installed, release
from tests import other_libraries
from tests.ensembles.members import samples

pytestmark = [pytest.mark.slow, pytest.mark.needs("libraries"), pytest.mark.timeout(1800)]

HERE = "here"  # the environment of the tests themselves
OLDEST_SUPPORTED = {"scikit-learn": (1, 6), "XGBoost": (2, 1), "LightGBM": (4, 6), "CatBoost": (1, 2)}


@dataclass(frozen=True)
class Sample:
    path: Path
    versions: dict
    about: dict

    @cached_property
    def origins(self):
        kinds = {origins.estimator_kind(name, known) for name, known in self.about["estimators"].items()}
        if "StandardScaler" in kinds and self.about["form"] == "float32":
            kinds.add(origins.FLOAT32_SCALER)
        pickled = kinds and self.path.suffix == ".pkl"
        own = [Origin("scikit-learn", self.versions["scikit-learn"], frozenset(kinds))] if pickled else []
        return own + origins.boosters_in(self.path.read_bytes())

    def is_served(self, versions):
        """Whether Votary would take it without a key under these versions, if it loads and runs."""
        return all(
            release(versions[each.library]) >= OLDEST_SUPPORTED[each.library]
            and not proven.unproven(each, versions[each.library])
            for each in self.origins
        )


def in_every_environment(call):
    names = [HERE, *other_libraries.environments()]
    pythons = [sys.executable, *map(other_libraries.python_of, names[1:])]
    with ThreadPoolExecutor(2) as pool:
        return dict(zip(names, pool.map(call, names, pythons), strict=True))


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """By environment, the samples that it trained, by their files' names."""
    home = tmp_path_factory.mktemp("samples")

    def write(name, python):
        other_libraries.run(python, "-P", samples.__file__, "write", home / name)
        index = json.loads((home / name / "samples.json").read_text())
        return {
            file: Sample(home / name / file, index["versions"], about)
            for file, about in index["samples"].items()
        }

    return in_every_environment(write)


@pytest.fixture(scope="module")
def verdicts(written, tmp_path_factory):
    """Each sample, under each other set of versions that would serve it, with how it answers there."""
    home = tmp_path_factory.mktemp("lists")

    def read(name, python):
        versions = next(iter(written[name].values())).versions
        others = [sample for writer in written.keys() - {name} for sample in written[writer].values()]
        served = [sample for sample in others if sample.is_served(versions)]
        (home / name).write_text("\n".join(str(sample.path) for sample in served))
        found = json.loads(other_libraries.run(python, "-P", samples.__file__, "read", home / name))
        return [(sample, versions, found[str(sample.path)]) for sample in served]

    return [each for found in in_every_environment(read).values() for each in found]


def test_the_boosters_files_tell_the_version_that_wrote_them(written):
    for sample in (sample for each in written.values() for sample in each.values()):
        library = sample.about["library"]
        found = [origin.version for origin in sample.origins if origin.library == library]
        wrote = sample.versions[library]
        expected = {"LightGBM": [wrote[0]], "CatBoost": [] if wrote == "1.2" else [wrote]}
        assert found == expected.get(library, [wrote]), sample.path


def test_what_is_served_without_a_key_answers_the_same_or_fails_outright(verdicts):
    wrong = [
        f"{sample.path.parent.name}/{sample.path.name} under {versions[sample.about['library']]} {verdict}"
        for sample, versions, verdict in verdicts
        if verdict not in ("same", "fails")
    ]
    assert not wrong, "\n".join(wrong)


def minor_versions(oldest, newest):
    """Each library has had only these, so a range cannot hide one that no environment installs."""
    last_of_major = {1: 7, 2: 1}  # XGBoost's; the other libraries' ranges stay within one major version
    version = release(oldest)
    while version <= release(newest):
        yield version
        if len(version) == 1:
            return
        major, minor = version
        is_last = major < release(newest)[0] and minor == last_of_major[major]
        version = (major + 1, 0) if is_last else (major, minor + 1)


def test_every_kind_in_the_table_has_a_sample_that_answers_the_same_for_each_pair_of_versions(verdicts):
    shown = {
        (origin.library, kind, release(origin.version), release(versions[origin.library]))
        for sample, versions, verdict in verdicts
        for origin in (sample.origins if verdict == "same" else ())
        for kind in origin.kinds
    }
    claimed = {
        (proof.library, kind, saved, current)
        for proof in proven.PROOFS
        for kind in proof.kinds
        for saved in minor_versions(*proof.saved)
        for current in minor_versions(*proof.installed)
        if saved != current
    }
    assert not claimed - shown, "\n".join(map(str, sorted(claimed - shown)))


def serve(sample, allow=()):
    """The largest gap between Votary's answers and those that the model gave where it was trained."""
    ensemble = ensembles.build({"m": sample.path}, allow=allow)
    rows, answers = samples.ASKED[sample.about["form"]][0], sample.about["model"]
    if "predict_proba 0" in answers and not ensemble.is_regression:
        return np.abs(ensemble.predict_proba(rows).ravel() - answers["predict_proba 0"]).max()
    return np.abs(ensemble.predict(rows) - answers["predict 0"]).max()


ORDINARY = {
    "scikit-learn-LogisticRegression-0-three.pkl": "1.2",
    "scikit-learn-Ridge-0-number.pkl": "1.2",
    "scikit-learn-Pipeline-0-two.pkl": "1.2",
    "scikit-learn-MLPClassifier-0-three.pkl": "1.2",
    "scikit-learn-SVC-4-three.pkl": "1.2",
    "scikit-learn-KNeighborsClassifier-0-three.pkl": "1.3",
    "XGBoost-binary_logistic-two.pkl": "1.2",
    "XGBoost-multi_softprob-three.json": "1.2",
    "XGBoost-reg_squarederror-number.ubj": "1.2",
    "XGBoost-stopped-two.pkl": "1.2",
    "XGBoost-stopped-number.json": "1.2",
    "LightGBM-binary-two.pkl": "1.2",
    "LightGBM-regression-number.pkl": "1.2",
    "LightGBM-tweedie-number.pkl": "1.2",
    "LightGBM-categories-number.pkl": "1.2",
    "LightGBM-categories-three.pkl": "1.2",
    "LightGBM-poisson-number.txt": "1.2",
    "CatBoost-categories-two.pkl": "1.2",
    "CatBoost-Poisson-number.cbm": "1.2",
}


@pytest.mark.parametrize("file", ORDINARY)
def test_an_ordinary_file_from_any_version_needs_no_key(written, file):
    for name, each in written.items():
        if name != HERE and release(name) >= release(ORDINARY[file]):
            assert serve(each[file]) < 1e-5, name


def test_a_forest_from_a_nearby_version_needs_no_key(written):
    for name in ("1.4.2", "1.5.2", "1.6.1", "1.7.2", "1.8.0", "1.9.0"):
        assert serve(written[name]["scikit-learn-RandomForestClassifier-1-three.pkl"]) < 1e-9


@pytest.mark.parametrize(
    ("environment", "file"),
    [
        ("1.5.2", "scikit-learn-AdaBoostClassifier-0-three.pkl"),
        ("1.6.1", "scikit-learn-LogisticRegression-1-three.pkl"),
        ("1.5.2", "scikit-learn-LogisticRegression-3-three.pkl"),
        ("1.7.2", "scikit-learn-LogisticRegression-5-two.pkl"),
        ("1.10.0", "scikit-learn-CalibratedClassifierCV-0-two.pkl"),
        ("1.10.0", "XGBoost-dart-number.json"),
        ("1.8.0", "XGBoost-dart-two.pkl"),
    ],
)
def test_a_file_that_runs_but_answers_differently_is_refused(written, environment, file):
    sample = written[environment][file]
    library = sample.about["library"]
    assert serve(sample, allow=["other_version"]) > 1e-3
    with pytest.raises(ensembles.GuardError) as refusal:
        serve(sample)
    assert refusal.value.code == "other_version"
    for words in (sample.versions[library], installed(library), "pip install", "`expect`", "allow"):
        assert words in str(refusal.value)


@pytest.mark.parametrize(
    ("environment", "file"),
    [
        ("1.2.2", "scikit-learn-RandomForestClassifier-0-two.pkl"),
        ("1.3.2", "scikit-learn-RandomForestClassifier-0-two.pkl"),
        ("1.10.0", "scikit-learn-RandomForestClassifier-0-two.pkl"),
        ("1.6.1", "scikit-learn-GradientBoostingClassifier-0-two.pkl"),
        ("1.8.0", "scikit-learn-HistGradientBoostingRegressor-0-number.pkl"),
        ("1.7.2", "scikit-learn-RidgeClassifier-0-two.pkl"),
        ("1.10.0", "XGBoost-count_poisson-number.ubj"),
        ("1.10.0", "XGBoost-categories-two.pkl"),
        ("1.6.1", "XGBoost-vectors-three.json"),
    ],
)
def test_a_file_that_cannot_run_names_both_versions_even_if_it_is_allowed(written, environment, file):
    sample = written[environment][file]
    library = sample.about["library"]
    with pytest.raises(BuildError) as refusal:
        serve(sample, allow=["other_version"])
    message = str(refusal.value)
    assert refusal.value.code == "other_version"
    assert f"{library} {sample.versions[library]}, and {installed(library)} is installed" in message
    assert not any(blamed in message for blamed in ("damaged", "_loss", "--import"))


SAVE_IN_EVERY_FORMAT = """
import pickle, joblib, numpy as np, skops.io, xgboost
from sklearn.ensemble import AdaBoostClassifier, GradientBoostingClassifier
X = np.random.RandomState(0).rand(60, 2)
y = (X.sum(axis=1) > 1).astype(int)
models = {
    "ada": AdaBoostClassifier(n_estimators=2),
    "boost": GradientBoostingClassifier(n_estimators=2),
    "dart": xgboost.XGBClassifier(n_estimators=3, booster="dart", rate_drop=0.5, n_jobs=1),
}
for name, model in models.items():
    skops.io.dump(model.fit(X, y), f"{name}.skops")
    for protocol in (0, 2, 5):
        with open(f"{name}.pickle{protocol}", "wb") as file:
            pickle.dump(model, file, protocol)
    for method in ("zlib", "gzip", "bz2", "xz", "lzma"):
        joblib.dump(model, f"{name}.{method}", compress=(method, 1))
"""


@pytest.mark.parametrize(
    ("environment", "names", "version"),
    [("1.5.2", "ada.*", "1.5.2"), ("1.6.1", "boost.[!s]*", "1.6.1"), ("1.10.0", "dart.*", "3.5.0")],
)
def test_the_version_is_found_in_every_format(tmp_path, environment, names, version):
    other_libraries.run(other_libraries.python_of(environment), "-c", SAVE_IN_EVERY_FORMAT, cwd=tmp_path)
    files = sorted(tmp_path.glob(names))
    assert len(files) >= 8
    for file in files:
        with pytest.raises(BuildError, match=f"{version}, and") as refusal:
            ensembles.build({"m": file})
        assert refusal.value.code == "other_version", file


SAVE_A_LAMBDA = """
import cloudpickle, numpy as np
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
model = make_pipeline(FunctionTransformer(lambda x: np.log(x)), Ridge()).fit([[1], [2], [4]], [1, 2, 3])
with open("model", "wb") as file:
    cloudpickle.dump(model, file)
print(model.predict([[3]])[0])
"""


def test_saved_code_is_served_only_under_the_python_that_saved_it(tmp_path):
    answer = other_libraries.run(other_libraries.python_of("1.7.2"), "-c", SAVE_A_LAMBDA, cwd=tmp_path)
    assert ensembles.build({"m": tmp_path / "model"}).predict([[3]]) == pytest.approx([float(answer)])
    other_libraries.run(other_libraries.python_of("1.9.0"), "-c", SAVE_A_LAMBDA, cwd=tmp_path)
    with pytest.raises(BuildError, match=r"another version of Python than the installed 3\.11"):
        ensembles.build({"m": tmp_path / "model"})
