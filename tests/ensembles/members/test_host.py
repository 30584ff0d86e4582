"""The library leaves its host process alone: other threads' warnings, the filters, and thread counts."""

import multiprocessing
import pickle
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import joblib
import numpy as np
import pytest
import sklearn.base
from sklearn.compose import make_column_transformer
from sklearn.exceptions import InconsistentVersionWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import RadiusNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from threadpoolctl import threadpool_info, threadpool_limits

import ensembles
from ensembles import threads
from ensembles.errors import BuildError
from ensembles.members.thread_limits import quiet_single_thread
from tests.ensembles.members.notebook import NUMBERS, Own, alone, customers, definition, saved

X, y, _ = customers()
N = X[NUMBERS]
WAIT = 120
hooks = []  # each is called once, from inside the member


def run_hooks():
    while hooks:
        hooks.pop()()


class Noisy(Own):
    def transform(self, X):
        run_hooks()
        warnings.warn("from the member", stacklevel=1)
        return X


class NoisyToLoad(LogisticRegression):
    def __setstate__(self, state):
        run_hooks()
        warnings.warn("from the pickle", stacklevel=1)
        super().__setstate__(state)


def noisy_model(last=None):
    """A ColumnTransformer rebuilds the filters inside `catch_warnings` for each of its branches."""
    columns = make_column_transformer((Noisy(), NUMBERS[:1]), (Noisy(), NUMBERS[1:]))
    with warnings.catch_warnings(action="ignore"):
        return make_pipeline(columns, StandardScaler(), last or LogisticRegression()).fit(N, y)


@pytest.fixture(scope="module")
def noisy():
    return ensembles.build({"m": noisy_model()})


@pytest.fixture(scope="module")
def plain():
    """Its member warns too, but nothing in it touches the filters."""
    with warnings.catch_warnings(action="ignore"):
        return ensembles.build({"m": make_pipeline(Noisy(), LogisticRegression()).fit(N, y)})


@contextmanager
def paused(work):
    """Run `work` on another thread, and hold it inside the member. Gives a function that lets it finish."""
    inside, release = threading.Event(), threading.Event()
    hooks.append(lambda: (inside.set(), release.wait(WAIT)))

    def finish():
        release.set()
        future.result(WAIT)

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(work)
        try:
            assert inside.wait(WAIT)
            yield finish
        finally:
            finish()


@pytest.fixture(params=["predict", "explain", "build", "load"])
def work(request, noisy, tmp_path):
    model = noisy_model()
    path = definition(tmp_path, {"m": saved(tmp_path, NoisyToLoad().fit(N, y))})
    return {
        "predict": lambda: noisy.predict(N),
        "explain": lambda: noisy.explain(N[:2]),
        "build": lambda: ensembles.build({"m": model}),
        "load": lambda: ensembles.load(path),
    }[request.param]


def thread_counts(api=None):
    return {p["filepath"]: p["num_threads"] for p in threadpool_info() if api in (None, p["user_api"])}


@pytest.fixture
def many_threads():
    """The host gives BLAS and OpenMP more threads than Votary's share of the cores."""
    with threadpool_limits(threads.budget() + 1):
        yield thread_counts()


def test_another_threads_warning_is_raised_meanwhile(work):
    before = list(warnings.filters)
    with paused(work), pytest.raises(UserWarning, match="from the host"):
        warnings.warn("from the host", stacklevel=1)
    assert warnings.filters == before


def test_another_threads_warning_is_shown_meanwhile_and_the_members_are_not(work):
    with warnings.catch_warnings(record=True, action="always") as shown, paused(work):
        warnings.warn("from the host", stacklevel=1)
    assert [str(warning.message) for warning in shown] == ["from the host"]


def test_a_warning_that_is_shown_once_is_not_repeated_after_a_call():
    with warnings.catch_warnings(record=True, action="default") as shown:
        for _ in range(3):
            with quiet_single_thread():
                warnings.warn("from the member", stacklevel=1)
            warnings.warn("from the host", stacklevel=1)
    assert [str(warning.message) for warning in shown] == ["from the host"]


def test_filters_that_the_host_adds_meanwhile_are_kept_and_do_not_break_the_member(plain):
    before = list(warnings.filters)
    with paused(lambda: plain.predict(N)):
        warnings.simplefilter("error", UserWarning)
        warnings.simplefilter("ignore", BytesWarning, append=True)
    assert warnings.filters == [
        ("error", None, UserWarning, None, 0),
        *before,
        ("ignore", None, BytesWarning, None, 0),
    ]


def test_filters_that_a_member_adds_are_dropped(plain):
    before = list(warnings.filters)
    hooks.append(lambda: warnings.simplefilter("ignore"))
    plain.predict(N)
    assert warnings.filters == before


def test_a_block_of_the_hosts_may_outlast_a_call(plain):
    before = list(warnings.filters)
    block = warnings.catch_warnings(action="always", category=BytesWarning)
    with paused(lambda: plain.predict(N)) as finish, block:
        finish()
        assert warnings.filters == [("always", None, BytesWarning, None, 0), *before]
    assert warnings.filters == before


def test_a_block_of_the_hosts_may_end_during_a_call(plain):
    before = list(warnings.filters)
    with ExitStack() as block:
        block.enter_context(warnings.catch_warnings(action="ignore"))
        with paused(lambda: plain.predict(N)):
            block.close()
    assert warnings.filters == before


def test_the_filters_that_the_host_sends_to_another_process_meanwhile_are_its_own(plain):
    before = list(warnings.filters)
    with paused(lambda: plain.predict(N)):
        sent = pickle.dumps(warnings.filters)
    assert pickle.loads(sent) == before
    assert b"ensembles.members" not in sent


def test_a_pickles_version_is_noticed_though_the_host_has_seen_its_warning(tmp_path, monkeypatch):
    counting = DecisionTreeClassifier(max_depth=2).fit(N, y)
    counting.tree_.value[:] *= 2
    with monkeypatch.context() as patch:
        patch.setattr(sklearn.base, "__version__", "1.2.1")
        file = saved(tmp_path, counting)
    with warnings.catch_warnings(record=True, action="default") as shown:
        joblib.load(tmp_path / file)
        with pytest.raises(BuildError, match=r"saved by scikit-learn 1\.2\.1"):
            alone(tmp_path, file)
    assert [warning.category for warning in shown] == [InconsistentVersionWarning]


def test_thread_counts_end_as_they_began(many_threads, work):
    work()
    assert thread_counts().items() >= many_threads.items()


def test_a_member_runs_within_the_budget(many_threads, plain):
    seen = []
    hooks.append(lambda: seen.extend([thread_counts("openmp"), thread_counts("blas")]))
    plain.predict(N)
    assert set(seen[0].values()) == {1}
    assert max(seen[1].values()) <= threads.budget()


def test_another_thread_can_still_limit_blas_after_a_call(many_threads, plain):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(plain.predict, N).result()
        with threadpool_limits(1):
            assert set(thread_counts().values()) == {1}


def test_a_reproducible_block_keeps_one_thread_when_an_earlier_call_ends(many_threads, plain):
    with paused(lambda: plain.predict(N)) as finish, quiet_single_thread(reproducible=True):
        finish()
        assert set(thread_counts().values()) == {1}
    assert thread_counts() == many_threads


def test_calls_from_several_threads_leave_everything_as_it_was(many_threads):
    # A brute-force search lowers and restores BLAS's count by itself.
    model = noisy_model(RadiusNeighborsClassifier(9.0, algorithm="brute"))
    ensemble, before = ensembles.build({"m": model}), list(warnings.filters)
    expected = ensemble.predict_proba(N[:8])
    with ThreadPoolExecutor(4) as pool:
        for answer in pool.map(ensemble.predict_proba, [N[:8]] * 200):
            np.testing.assert_array_equal(answer, expected)
    assert warnings.filters == before
    assert thread_counts() == many_threads


def test_xgboosts_global_configuration_is_unchanged():
    xgboost = pytest.importorskip("xgboost")
    model = xgboost.XGBClassifier(n_estimators=2).fit(N, y == "yes")
    with xgboost.config_context(verbosity=1):
        before = xgboost.get_config()
        ensembles.build({"m": model}).predict(N)
        assert xgboost.get_config() == before


FRESH_PROCESS = """
import sys, warnings
from ensembles import load
before = list(warnings.filters)
load(sys.argv[1], imports=[sys.argv[2]]).predict([[30, 60]])
assert warnings.filters == before, warnings.filters
"""


def test_modules_that_a_load_imports_leave_no_filter_behind(tmp_path):
    path = definition(tmp_path, {"m": saved(tmp_path, LogisticRegression().fit(N, y))})
    (tmp_path / "script.py").write_text("import warnings\nwarnings.filterwarnings('ignore')")
    command = [sys.executable, "-W", "error", "-c", FRESH_PROCESS, path, tmp_path / "script.py"]
    subprocess.run(command, check=True)


def test_overlapping_recorders_inside_members_do_not_hide_the_hosts_warnings(plain):
    first, second = warnings.catch_warnings(record=True), warnings.catch_warnings(record=True)
    with warnings.catch_warnings(record=True, action="always") as shown:
        # Two threads' blocks can end in the order in which they began.
        hooks.append(lambda: (first.__enter__(), second.__enter__(), first.__exit__(), second.__exit__()))
        plain.predict(N)
        warnings.warn("from the host", stacklevel=1)
    assert [str(each.message) for each in shown] == ["from the host"]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_while_a_member_runs_can_predict_and_has_the_hosts_settings(plain, many_threads):
    before = list(warnings.filters)

    def in_child():
        plain.predict(N)
        sys.exit(warnings.filters != before or thread_counts("blas").items() - many_threads.items() != set())

    with paused(lambda: plain.predict(N)):
        child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
        child.start()
    child.join(WAIT)
    assert child.exitcode == 0


def test_the_version_warning_is_still_a_class_while_a_pickle_loads(tmp_path):
    path, seen = definition(tmp_path, {"m": saved(tmp_path, NoisyToLoad().fit(N, y))}), []
    hooks.append(lambda: seen.append(sklearn.base.InconsistentVersionWarning))
    ensembles.load(path)
    assert seen == [InconsistentVersionWarning]
