"""A bundle is someone's upload: one that is cut, altered or forged is refused, and old ones keep opening."""

import json
import random
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.gaussian_process import GaussianProcessClassifier

import ensembles
from ensembles import VotaryError, bundle_file
from ensembles.bundle_file import INDEX, is_bundle, open_bundle
from tests.ensembles.bundles.samples import DATA, Forgery, answers, entries, native, zipped
from tests.ensembles.samples import saved, trio

RELEASED = Path(__file__).with_name("released")


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    folder = tmp_path_factory.mktemp("good")
    members = {"linear": trio()["linear"], "other": trio()["other"]}
    ensembles.load(saved(folder, members, "combiner: stack", (DATA[0][:30], DATA[1][:30]))).save(
        folder / "it.votary"
    )
    return (folder / "it.votary").read_bytes()


@pytest.fixture
def path(good, tmp_path):
    (tmp_path / "it.votary").write_bytes(good)
    return tmp_path / "it.votary"


def refusal(path, code="bad_bundle"):
    with pytest.raises(VotaryError) as raised:
        ensembles.load(path)
    assert raised.value.code == code
    return str(raised.value)


@pytest.mark.parametrize("path", sorted(RELEASED.glob("*.votary")), ids=lambda path: path.name)
def test_a_released_bundle_opens(path):
    """Never write these files again. For a new format, add another."""
    expected = pd.read_csv(path.with_suffix(".csv"))
    loaded = ensembles.load(path, pickle=False)
    assert list(loaded.predict(expected)) == list(expected.prediction)
    assert loaded.predict_proba(expected)[:, 1] == pytest.approx(expected.probability_yes, abs=1e-12)
    assert loaded.compare()["recommendation"]


def test_each_format_has_a_released_bundle():
    formats = {json.loads(entries(path)[INDEX])["format"] for path in RELEASED.glob("*.votary")}
    assert formats == set(range(1, bundle_file.FORMAT + 1))


def test_a_bundle_is_known_by_its_content(path, good):
    (bare := path.with_name("upload")).write_bytes(good[:100])
    assert is_bundle(bare)
    assert not is_bundle(zipped(bare, {"MLmodel": "flavors:"}))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda held, last: held.pop(last), "missing"),
        (
            lambda held, last: held.update({last: held[last][:-1] + bytes([held[last][-1] ^ 1])}),
            "has been altered",
        ),
        (lambda held, last: held.update({"../outside": b""}), "its manifest does not list"),
        (lambda held, last: held.pop(INDEX), "not a bundle"),
        (lambda held, last: held.update({INDEX: b"[" * 100_000}), "is not JSON"),
        (lambda held, last: held.update({INDEX: b'{"format": true}'}), "names no format"),
        (
            lambda held, last: held.update({(m := list(held)[1]): held[m].replace(b"stack", b"gate")}),
            "altered",
        ),
    ],
)
def test_a_repacked_bundle_is_refused(path, change, cause):
    held = entries(path)
    change(held, list(held)[-1])
    assert cause in refusal(zipped(path, held))


def test_what_is_no_bundle_is_refused(path):
    assert "compression" in refusal(zipped(path, entries(path), zipfile.ZIP_DEFLATED))
    assert "Upgrade Votary" in refusal(zipped(path, {INDEX: '{"format": 99}'}), "unknown_format")
    for content, cause in [
        (b"", "cut short"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
    ]:
        path.write_bytes(content)
        assert cause in refusal(path)
    path.unlink()
    assert "it.votary cannot be read" in refusal(path, "missing_file")


@pytest.mark.parametrize(
    ("limit", "cause"),
    [
        ("MAX_FILES", "holds more than"),
        ("_MAX_DIRECTORY_BYTES", "holds more than"),
        ("MAX_JSON_BYTES", "is over"),
    ],
)
def test_an_oversized_bundle_is_refused(path, monkeypatch, limit, cause):
    monkeypatch.setattr(bundle_file, limit, 3 if limit == "MAX_FILES" else 100)
    assert cause in refusal(path)


def test_files_that_claim_more_than_the_bundles_size_are_refused(path, good):
    size = good.rindex(b"PK\x01\x02") + 24  # the last file's, in the directory
    path.write_bytes(good[:size] + (2**31).to_bytes(4, "little") + good[size + 4 :])
    assert "larger than itself" in refusal(path)


def contents(path):
    with open_bundle(path, path.name) as bundle, path.with_suffix(".out").open("w+b") as out:
        for digest in sorted(bundle.digests):
            bundle.copy(digest, out)
        out.seek(0)
        return bundle.manifest, out.read()


def test_a_damaged_container_is_refused_or_gives_the_same_contents(path, good):
    """Damage to a date, say, changes nothing that is read."""
    rng, expected, refused = random.Random(0), contents(path), 0
    headers = [i for i in range(len(good)) if good.startswith(b"PK", i) and good[i + 2] < 8]
    for _ in range(2000):
        content = bytearray(good)
        for _ in range(rng.choice([1, 1, 2, 8])):
            at = rng.choice([rng.randrange(len(good)), *[rng.choice(headers) + rng.randrange(60)] * 3])
            size = rng.choice([1, 1, 2, 4, 40])
            new = rng.choice([rng.randbytes(size), b"\xff" * size, bytes(size), b"", rng.randbytes(2 * size)])
            content[at : at + size] = new
        path.write_bytes(content[: rng.randrange(len(good))] if rng.random() < 0.1 else content)
        try:
            assert contents(path) == expected
        except VotaryError as error:
            assert error.code in ("bad_bundle", "unknown_format")  # noqa: PT017
            refused += 1
    assert 1500 < refused < 2000


def places(value, place=()):
    yield place
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from places(item, (*place, key))


def test_a_forged_manifest_is_refused_or_answers(path):
    rng, forgery = random.Random(0), Forgery(path)
    whole, files, refused = json.dumps(forgery.manifest), forgery.manifest["files"], 0
    outside = [
        place for place in places(forgery.manifest) if place and place[0] not in ("description", "files")
    ]
    for _ in range(250):
        forgery.manifest = holder = json.loads(whole)
        *outer, last = rng.choice(outside)
        for key in outer:
            holder = holder[key]
        others = [
            None,
            7,
            "",
            "/etc/passwd",
            [],
            {},
            "sha256:" + "0" * 64,
            *files,
            *forgery.manifest["members"],
        ]
        holder[last] = rng.choice(others)
        if rng.random() < 0.2:
            del holder[last]
        try:
            assert answers(ensembles.load(forgery.write()))
        except VotaryError:
            refused += 1
    assert 100 < refused < 250


@pytest.mark.parametrize("reference", ["fit.csv", "sha256:" + "0" * 64])
def test_a_bundle_reaches_no_file_but_its_own(tmp_path, reference):
    ensembles.load(saved(tmp_path, {"own": native()}, data=DATA)).save(path := tmp_path / "it.votary")
    forgery = Forgery(path)
    forgery.manifest["definition"]["data"]["path"] = reference
    refusal(forgery.write())

    forgery = Forgery(path)
    (part,) = forgery.manifest["parts"].values()
    member = forgery.read(part)
    forgery.replace(part, replace(member, source=replace(member.source, file=reference)))
    refusal(forgery.write())


def test_a_native_member_that_misstates_its_classes_is_refused(tmp_path):
    two, three = (
        GaussianProcessClassifier(optimizer=None).fit(DATA[0][["a"]], np.arange(120) % count)
        for count in (2, 3)
    )
    ensembles.load(saved(tmp_path, {"own": two})).save(path := tmp_path / "it.votary")
    saved(tmp_path, {"own": three})
    forgery = Forgery(path)
    (part,) = forgery.manifest["parts"].values()
    member, other = forgery.read(part), forgery.add((tmp_path / "own.joblib").read_bytes())
    forgery.manifest["files"].append(other)
    forgery.replace(part, replace(member, source=replace(member.source, file=other), kept=None))
    refusal(forgery.write())
