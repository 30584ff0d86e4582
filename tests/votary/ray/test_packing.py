"""What Ray's nodes are sent, which needs no cluster."""

import pickle

import pytest

import ensembles
from ensembles.members import Loading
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
