"""Bundles on a server: applying one, changing its version without the originals, and pulling it again."""

import io
import shutil
import sys
import sysconfig
import venv
from dataclasses import replace
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.preprocessing import StandardScaler

import ensembles
from ensembles import BuildError, DefinitionError, GuardError
from ensembles.bundles.packing import pack
from ensembles.definition.yaml_file import read_definition
from ensembles.files import digest_of
from tests.ensembles.bundles.samples import DATA, FRESH, Forgery, answers, native
from tests.ensembles.samples import prepared, saved, table, trio
from tests.other_libraries import environments, python_of, run
from tests.servers import Server, wait_for
from tests.votary.changes.helpers import ok, refusal, upload
from tests.votary.changes.in_process import running
from votary.changes import build_pool
from votary.changes.edits import remove_member, set_combiner, swap_member
from votary.changes.options import ChangeOptions
from votary.settings import Settings
from votary.store.files import built_files

NUMBERS = ["a", "b", "c"]
STACK = "combiner: stack"


def retrained(seed):
    return prepared(LogisticRegression(C=0.5)).fit(*table(400, seed))


def bundle(definition, **options):
    ensembles.load(definition).save(path := definition.with_suffix(".votary"), **options)
    return path


class Site:
    """One ensemble, in the worker's parts that run in this process."""

    def __init__(self, parts, name):
        self.parts, self.name, self.files = parts, name, parts.store.files.local

    def change(self, edit, route="swap", **options):
        return self.parts.changes.change(self.name, edit, ChangeOptions(route, **options), create=True)

    def apply(self, path, **options):
        wanted = {"bundle": self.files.add(path)}
        if path.suffix == ".yaml":
            wanted = read_definition(path).map_files(lambda file: self.files.add(Path(file))).to_json()
        return self.change(lambda _: wanted, "apply", **options)

    def swap(self, member, model, **options):
        path = self.files.add(model) if isinstance(model, Path) else self.parts.upload(model)
        return self.change(swap_member(member, {"path": path}, **options))

    @property
    def live(self):
        return self.parts.registry.get(self.name).live

    @property
    def answers(self):
        return answers(self.live.ensemble)

    def pull(self, path):
        with path.open("wb") as out:
            pack(self.live.manifest, self.files, out)
        return path


@pytest.fixture
def site(parts, new_name):
    return Site(parts, new_name)


def expected(folder, members, lines=STACK, data=DATA):
    """The answers of a build that has every original."""
    return answers(ensembles.load(saved(folder / "expected", members, lines, data)))


def test_later_changes_relearn_without_the_originals(site, tmp_path):
    scaler = StandardScaler().fit(table(400, 11)[0][NUMBERS])
    on_array = GaussianNB().fit(scaler.transform(table(400, 11)[0][NUMBERS]), table(400, 11)[1])
    members = {"linear": retrained(11), "own": native(11), "array": on_array}

    def definition(members, lines=STACK, data=DATA):
        path = saved(tmp_path, members, lines, data)
        joblib.dump(scaler, tmp_path / "scaler.joblib")
        path.write_text(
            path.read_text().replace("array.joblib", "{path: array.joblib, before: scaler.joblib}")
        )
        return path

    assert site.apply(path := bundle(definition(members))).changes == ["Created the ensemble."]
    assert site.answers == answers(ensembles.load(path))
    assert not site.apply(path).changed
    for original in ("linear", "array", "scaler"):
        assert not site.files.is_intact(digest_of(tmp_path / f"{original}.joblib"))

    members["linear"] = retrained(12)
    assert site.swap("linear", members["linear"]).changes == ["Replaced member linear."]
    assert site.answers == answers(ensembles.load(definition(members)))
    site.change(set_combiner({"kind": "gate"}))
    assert site.answers == answers(ensembles.load(definition(members, "combiner: gate")))
    wanted = answers(ensembles.load(definition(members, "combiner: gate", table(150, 4))))
    site.change(swap_member("own", {}, data={"path": site.files.add(tmp_path / "fit.csv")}))
    assert site.answers == wanted
    assert answers(ensembles.load(site.pull(tmp_path / "pulled.votary"))) == wanted

    with pytest.raises(BuildError, match=r'In member "array": .* needs the original file') as refused:
        site.swap("array", GaussianNB(var_smoothing=0.1).fit(np.eye(3), ["no", "yes", "no"]))
    assert refused.value.code == "missing_original"


def test_a_member_whose_reading_depends_on_data_is_kept_under_other_data(site, tmp_path):
    rows, labels = table(400, 13)
    path = saved(tmp_path, {"m": LogisticRegression().fit(pd.get_dummies(rows), labels)}, STACK, DATA)
    path.write_text(path.read_text().replace("m.joblib", "{path: m.joblib, dummies: [kind]}"))
    assert ensembles.load(path).members[0].depends_on_data
    site.apply(bundle(path))
    other = table(150, 4)
    other[0].assign(y=other[1]).to_csv(tmp_path / "fit.csv", index=False)
    site.change(swap_member("m", {}, data={"path": site.files.add(tmp_path / "fit.csv")}))
    assert site.answers == answers(ensembles.load(path))


def test_without_data_a_change_says_what_it_needs(site, tmp_path):
    site.apply(path := bundle(saved(tmp_path, trio(), STACK, DATA), data=False))
    assert site.answers == expected(tmp_path, trio())
    with pytest.raises(BuildError, match="Add `data") as refused:
        site.change(remove_member("other"))
    assert refused.value.code == "needs_data"
    site.swap("linear", retrained(1), data={"path": site.files.add(path.with_name("fit.csv")), "target": "y"})
    assert site.answers == expected(tmp_path, trio() | {"linear": retrained(1)})


def test_a_fitted_meta_learner_is_kept_through_a_change(site, tmp_path):
    outputs = np.column_stack([member.predict_proba(DATA[0])[:, 1] for member in trio().values()])
    joblib.dump(LogisticRegression(C=3).fit(outputs, DATA[1]), tmp_path / "meta.joblib")
    site.apply(bundle(saved(tmp_path, trio(), "combiner: {kind: stack, model: meta.joblib}")))
    before = site.answers
    assert site.change(lambda live: live | {"unknown": "error"}).changed
    assert site.answers == before
    with pytest.raises(GuardError, match="stale_stacker"):
        site.swap("linear", retrained(1))


def logarithmic(folder):
    """Saves a model, and the `expect` that alone shows it to predict a logarithm."""
    rows = table(200)[0][NUMBERS]
    amounts = np.exp(3 + (rows.a - rows.a.mean()) / rows.a.std() / 2)
    joblib.dump(model := Ridge().fit(rows, np.log(amounts)), folder / "m.joblib")
    rows.assign(y=amounts).to_csv(folder / "fit.csv", index=False)
    rows.assign(prediction=np.exp(model.predict(rows))).to_parquet(folder / "expect.parquet")
    return model, rows


def test_an_edited_member_does_not_get_the_model_of_one_that_is_written_alike(site, tmp_path):
    model, rows = logarithmic(tmp_path)
    joblib.dump(model.set_params(alpha=2), tmp_path / "m.joblib")  # a file that the store does not have yet
    (path := tmp_path / "it.yaml").write_text(
        "members: {m: {path: m.joblib, expect: expect.parquet}, n: {path: m.joblib, output: expm1}}"
    )
    site.apply(bundle(path, data=False))
    with pytest.raises(BuildError) as refused:
        site.change(swap_member("n", {"output": None}))
    assert refused.value.code == "missing_original"
    site.files.add(tmp_path / "m.joblib")
    site.change(swap_member("n", {"output": None}))
    raw = model.predict(rows)
    np.testing.assert_allclose(site.live.ensemble.predict(rows), (np.exp(raw) + raw) / 2)


@pytest.mark.parametrize(
    ("lines", "guard"),
    [
        ("data: {path: fit.csv, target: y}", "weak_member"),
        ("combiner: {kind: stack, model: meta.joblib}", "stale_stacker"),
    ],
)
def test_the_guards_see_another_reading_of_the_same_file(lines, guard, site, tmp_path):
    logarithmic(tmp_path)
    joblib.dump(LinearRegression().fit([[0], [1]], [0, 2]), tmp_path / "meta.joblib")
    shown = "members: {m: {path: m.joblib, expect: expect.parquet}}\n"
    for name, text in {"whole": shown + lines, "right": shown, "wrong": "members: {m: m.joblib}"}.items():
        (tmp_path / f"{name}.yaml").write_text(text)
    wrong = bundle(tmp_path / "wrong.yaml")

    site.apply(tmp_path / "whole.yaml")
    with pytest.raises(GuardError, match=guard):
        site.change(swap_member("m", {"expect": None}))
    assert site.swap("m", bundle(tmp_path / "right.yaml", data=False)).changes == ["Changed member m."]
    for same_file in (wrong, tmp_path / "m.joblib"):
        with pytest.raises(GuardError, match=guard) as refused:
            site.swap("m", same_file)
        assert refused.value.member == "m"
    outcome = site.change(swap_member("m", {"path": site.files.add(wrong)}), allow=[guard, "worse"])
    assert outcome.changes == ['Read "m" differently, from the same files.']


def test_the_guards_compare_a_bundle_with_the_live_version(site, tmp_path):
    rows, labels = table(400)
    site.apply(saved(tmp_path, {"linear": LogisticRegression().fit(rows[["b", "a"]], labels)}, data=DATA))
    path = bundle(saved(tmp_path, trio(), "allow: [new_column]", DATA))
    with pytest.raises(GuardError, match="new_column"):
        site.apply(path)
    outcome = site.apply(path, allow=["new_column"])
    assert outcome.changed_share > 0
    # Callers may send rows as lists, so the inputs that were live keep their places.
    assert [column["name"] for column in site.live.ensemble.describe()["inputs"]] == ["b", "a", "c", "kind"]
    assert answers(site.live.ensemble, FRESH[["b", "a", "c", "kind"]].to_numpy().tolist()) == answers(
        ensembles.load(path)
    )


def lookalike(folder):
    """A definition, another ensemble, and a bundle with the first's digests and keys and the other's arrays.

    Honest bundles differ like this if other `data`, or another release, read the same file in another way.
    """
    honest = saved(folder / "honest", {"m": retrained(21)})
    forgery, other = Forgery(bundle(honest)), ensembles.load(saved(folder / "other", {"m": retrained(22)}))
    (part,) = forgery.manifest["parts"].values()
    forgery.replace(part, replace(forgery.read(part), program=other.members[0].program))
    return honest, other, forgery.write()


def test_members_that_are_written_alike_keep_their_own_models(site, tmp_path):
    honest, _, forged = lookalike(tmp_path)
    first, second = retrained(21), retrained(22)
    site.apply(honest)
    site.swap("n", forged, allow=["new_member"])
    site.apply(pulled := site.pull(tmp_path / "pulled.votary"))
    wanted = expected(tmp_path, {"m": first, "n": second}, "")
    assert site.answers == answers(ensembles.load(pulled)) == wanted
    assert answers(ensembles.load(bundle(site.pull(tmp_path / "again.votary")))) == wanted

    with pytest.raises(BuildError, match=r'"z".* "m", "n"') as refused:
        site.change(lambda live: {"members": {"z": live["members"]["n"]}})
    assert refused.value.code == "ambiguous_member"
    site.change(remove_member("m"))
    assert site.answers == expected(tmp_path, {"n": second}, "")


def test_a_nested_member_keeps_its_own_model_when_it_is_edited(site, tmp_path):
    honest, _, forged = lookalike(tmp_path)
    honest.write_text(f"members: {{m: m.joblib, inner: {{members: {{m: {forged.name}}}}}}}")
    site.apply(bundle(honest.replace(honest.with_name("outer.yaml"))))
    before = site.answers

    def edit(live):
        live["members"]["inner"]["unknown"] = "error"
        return live

    assert site.change(edit).changed
    assert site.answers == before


def test_a_bundle_cannot_stand_in_for_a_model_that_it_names(site, tmp_path):
    honest, other, forged = lookalike(tmp_path)
    site.apply(honest)
    first = site.live.ensemble
    for back in (lambda: site.apply(honest), lambda: site.swap("m", honest.with_name("m.joblib"))):
        site.apply(forged)
        assert site.answers == answers(other)
        assert site.live.ensemble.members[0].key != first.members[0].key  # arms share outputs by key
        back()
        assert site.answers == answers(first)


def test_a_refused_bundle_stores_none_of_its_files(site, tmp_path):
    forgery = Forgery(bundle(saved(tmp_path, {"m": retrained(23)}, data=table(40, 23))))
    (part,) = forgery.manifest["parts"].values()
    forgery.replace(part, replace(forgery.read(part), classes=("no", "yes", "more")))
    with pytest.raises(BuildError, match="fails its audit"):
        site.apply(forgery.write())
    assert not any(map(site.files.is_intact, forgery.manifest["files"]))
    with pytest.raises(DefinitionError, match='without "combiner"'):
        site.change(lambda _: {"bundle": site.files.add(forgery.path), "combiner": "stack"})


def test_a_swapped_in_bundle_brings_its_own_keys(site, tmp_path):
    renamed = saved(tmp_path, {"m": prepared(GaussianNB()).fit(DATA[0], DATA[1] == "no")})
    renamed.write_text("members: {m: {path: m.joblib, classes: [yes, no]}}")
    site.apply(renamed)
    one = bundle(saved(tmp_path / "one", {"new": retrained(24)}))
    assert site.swap("m", one).changes == ["Replaced member m."]
    assert site.answers == answers(ensembles.load(one))
    with pytest.raises(DefinitionError, match="takes no member keys"):
        site.change(swap_member("m", {"path": site.files.add(one), "dtype": "float32"}))


def test_a_member_of_an_earlier_revision_is_reported_and_kept(site, tmp_path):
    forgery = Forgery(bundle(saved(tmp_path, {"own": native(25), "linear": retrained(25)}, STACK, DATA)))
    for part in list(forgery.manifest["parts"].values()):
        forgery.replace(part, replace(forgery.read(part), revision=0))
    site.apply(forgery.write())
    assert '"own"' in wait_for(lambda: site.parts.problem(site.name))
    assert not site.apply(forgery.path).changed
    site.swap("linear", retrained(26))
    assert site.answers == expected(tmp_path, {"own": native(25), "linear": retrained(26)})
    site.apply(bundle(tmp_path / "it.yaml"))
    wait_for(lambda: not site.parts.problem(site.name))


def test_lost_files_are_taken_from_the_bundle_again(site, tmp_path):
    site.apply(path := bundle(saved(tmp_path, {"own": native(27), "m": retrained(27)}, STACK, table(60, 27))))
    manifest, repairs = site.live.manifest, site.parts.changes._repairs
    taken = set(manifest["files"]) - built_files(manifest) - {digest_of(path)}
    assert len(taken) == 2
    for lost in (built_files(manifest), taken):
        for digest in lost:
            site.files.path(digest).unlink()
        with pytest.raises(BuildError, match="is missing"):
            pack(manifest, site.files, io.BytesIO())
        assert repairs.restore(site.name, manifest, lambda step: None) is manifest
        assert not site.parts.store.files.lost(manifest["files"])


def test_the_models_folder_takes_a_bundle_and_a_member_that_is_one(empty, tmp_path):
    site = Site(empty.parts, empty.name)
    for seed in (1, 2):
        path = bundle(saved(tmp_path / "built", trio() | {"linear": retrained(seed)}, STACK, DATA))
        empty.file(".votary").write_bytes(path.read_bytes()[:5000])
        empty.sync()
        assert "cut short" in empty.problem
        shutil.copy(path, empty.file(".votary"))
        empty.sync()
        assert (site.live.number, site.answers, empty.problem) == (seed, answers(ensembles.load(path)), None)
    empty.file(".votary").unlink()
    (empty.path / "parts").mkdir()
    empty.file(".yaml").write_text("members: {linear: parts/one.votary}")
    for seed in (3, 4):
        shutil.copy(
            bundle(saved(tmp_path / "one", {"m": retrained(seed)})), one := empty.path / "parts/one.votary"
        )
        empty.sync()
        assert (site.answers, empty.problem) == (answers(ensembles.load(one)), None)


def test_a_worker_keeps_a_child_on_standby_while_it_serves_anything(tmp_path, monkeypatch):
    monkeypatch.setattr(build_pool, "IDLE_SECONDS", 0)
    with running(tmp_path / "state") as parts:
        site, pool = Site(parts, "e"), parts.changes.build_pool
        pool.tend()
        assert not pool._idle
        site.apply(saved(tmp_path, trio()))
        pool.tend()
        (standby,) = pool._idle
        pool.tend()
        assert (pool._idle, standby.standby) == ([standby], True)
        (killed := standby)._process.kill()
        killed._process.wait()
        pool.tend()
        (standby,) = pool._idle
        assert standby is not killed
        idle = []

        def tend_meanwhile(step):
            if step == "Auditing the bundle":
                pool.tend()
                idle.append(len(pool._idle))

        site.apply(bundle(tmp_path / "it.yaml"), progress=tend_meanwhile)
        assert (standby.standby, idle) == (False, [0])  # It did that build, and no other started meanwhile.
        parts.retire("e")
        pool.tend()
        assert not pool._idle


def test_the_standby_can_be_turned_off(tmp_path):
    pool = build_pool.BuildPool(None, Settings(state=tmp_path, build_standby=False), lambda: True)
    pool.tend()
    assert not pool._idle


def served_answers(server, name):
    reply = server.predict(name, FRESH.to_dict("records"))
    return np.array([list(row["probabilities"].values()) for row in reply["predictions"]]).tobytes()


@pytest.mark.slow
def test_the_commands_carry_a_version_from_one_ensemble_to_another(served, tmp_path):
    def votary(*arguments):
        done = served.votary(*arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    definition, pulled = saved(tmp_path, {**trio(), "own": native()}, STACK, DATA), tmp_path / "pulled.votary"
    votary("build", definition, "-o", tmp_path / "staging.votary")
    votary("apply", tmp_path / "staging.votary")
    assert "version 1 of staging" in votary("pull", "staging", "-o", pulled)
    votary("apply", pulled, "--name", "production")
    assert served_answers(served, "production") == answers(ensembles.load(definition))

    path = "/v1/ensembles/staging/versions/{}/bundle"
    assert served.admin.get(path.format(1)).content == pulled.read_bytes()
    assert refusal(served.admin.get(path.format(2))) == (404, "unknown_version")
    assert refusal(served.admin.get("/v1/ensembles/none/versions/1/bundle")) == (404, "unknown_ensemble")
    assert served.http.get(path.format(1), headers={"authorization": "Bearer a-key"}).status_code in (
        401,
        403,
    )
    cut = served.admin.put(
        "/v1/ensembles/staging", json={"bundle": upload(served, pulled.read_bytes()[:-50])}
    )
    assert refusal(cut) == (422, "bad_bundle")

    arm = bundle(saved(tmp_path / "arm", trio(), data=DATA))
    votary("experiment", "start", "staging", "x", "--arm", f"new={arm}", "--metric", "accuracy")
    ok(served.admin.post("/v1/ensembles/staging/experiments/x/promote", json={"arm": "new"}))
    assert served_answers(served, "staging") == answers(ensembles.load(arm))


def other_python(folder):
    """An environment with this one's packages, but with another scikit-learn and no booster."""
    packages = Path(sysconfig.get_path("purelib")).relative_to(sys.prefix)
    homes = [python_of(name).parents[1] / packages for name in environments() if name != sklearn.__version__]
    other = [home for home in homes if home.exists()][-1]
    venv.create(folder, symlinks=True)
    for entry in Path(sys.prefix, packages).iterdir():
        if not entry.name.startswith(("sklearn", "scikit_learn", "xgboost", "lightgbm", "catboost")):
            (folder / packages / entry.name).symlink_to(entry)
    for entry in (*other.glob("sklearn"), *other.glob("scikit_learn*")):
        (folder / packages / entry.name).symlink_to(entry)
    return folder / "bin/python"


@pytest.mark.slow
@pytest.mark.needs("libraries")
def test_a_server_with_another_scikit_learn_and_no_booster(tmp_path):
    import catboost
    import lightgbm
    import xgboost

    python = other_python(tmp_path / "environment")
    report = (
        "import sklearn, importlib.util as u; print(sklearn.__version__, any(map(u.find_spec, sys.argv[1:])))"
    )
    version, has_booster = run(
        python, "-c", f"import sys; {report}", "xgboost", "lightgbm", "catboost"
    ).split()
    assert (version != sklearn.__version__, has_booster) == (True, "False")
    boosters = {
        "xgboost": xgboost.XGBClassifier(n_estimators=5),
        "lightgbm": lightgbm.LGBMClassifier(n_estimators=5, verbose=-1),
        "catboost": catboost.CatBoostClassifier(5, verbose=0, allow_writing_files=False),
    }
    (rows, labels), (fit, truth) = table(400, 0, (0, 1)), table(120, 1, (0, 1))
    members = trio((0, 1)) | {name: model.fit(rows[NUMBERS], labels) for name, model in boosters.items()}
    built = ensembles.build(members, "stack", X=fit, y=truth)
    (models := tmp_path / "models").mkdir()
    built.save(models / "e.votary")
    command = [python, "-m", "votary", "serve", models]
    with Server(models, command=[*command, "--no-pickle"]) as server:
        assert served_answers(server, "e") == answers(built)
        ok(server.admin.delete("/v1/ensembles/e/members/other"))
        del members["other"]
        relearned = ensembles.build(members, "stack", X=fit, y=truth).predict_proba(FRESH)
        assert np.frombuffer(served_answers(server, "e")) == pytest.approx(relearned.ravel(), abs=1e-3)

    # A native member's pickle is from another version there.
    rows, labels = table(400)
    model = GaussianProcessClassifier(optimizer=None).fit(rows[NUMBERS][:50], labels[:50])
    definition = saved(tmp_path / "native", {"m": model})
    plain = bundle(definition).read_bytes()
    FRESH.assign(probability_yes=model.predict_proba(FRESH[NUMBERS])[:, 1]).to_parquet(
        tmp_path / "native/e.parquet"
    )
    definition.write_text("members: {m: {path: m.joblib, expect: e.parquet}}")
    with Server(models, command=command) as server:
        wanted = {"bundle": upload(server, plain)}
        assert refusal(server.admin.put("/v1/ensembles/a", json=wanted)) == (422, "other_version")
        ok(server.admin.put("/v1/ensembles/a?allow=other_version", json=wanted))
        ok(
            server.admin.put(
                "/v1/ensembles/b", json={"bundle": upload(server, bundle(definition).read_bytes())}
            )
        )
