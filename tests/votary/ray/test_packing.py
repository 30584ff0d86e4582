"""What Ray's nodes are sent, which needs no cluster."""

import pickle

import pytest

import ensembles
from ensembles.members import Loading
from tests.ensembles.builds.folded import crossed
from tests.ensembles.bundles.samples import DATA, answers, native
from tests.ensembles.samples import trio

pytestmark = pytest.mark.needs("ray")


def test_a_bundle_is_sent_without_its_data(tmp_path):
    from votary.ray.data import pack

    built = ensembles.build({**trio(), "own": native()}, "stack", X=DATA[0], y=DATA[1])
    built.save(tmp_path / "it.votary")
    packed = pack(tmp_path / "it.votary", Loading(), (), lambda step: None)
    with pickle.loads(pickle.dumps(packed)).open({}) as opened:
        assert answers(opened) == answers(built)
    assert not any(content.startswith((b"PAR1", b"PK")) for content in packed.contents.values())


def test_fold_models_are_sent_with_the_files_of_the_native_ones(tmp_path):
    from votary.ray.data import pack

    cv = crossed(tmp_path, names=["linear"])
    cv.refit("linear")
    cv.fit("own", native())
    path = cv.definition("combiner: stack", linear="{folds: linear?.joblib, oof: linear.parquet}", own=None)
    packed, expected = pack(path, Loading(), (), lambda step: None), answers(ensembles.load(path))
    for file in tmp_path.iterdir():
        file.unlink()
    with pickle.loads(pickle.dumps(packed)).open({}) as opened:
        assert answers(opened) == expected
