"""A damaged file is never served or reused: it is fetched, copied or built again, or else refused."""

import pytest

from ensembles.errors import BuildError
from tests.servers import wait_for
from tests.votary.changes.helpers import saved, vote
from tests.votary.changes.in_process import running
from votary.changes.operations import NOT_COMPARED
from votary.changes.options import ChangeOptions
from votary.errors import UnavailableError


def damage(parts, digest):
    """Flip the bits of a file's last bytes, in place. A stored member keeps its arrays there."""
    with parts.store.files.local.location(digest).open("r+b") as file:
        file.seek(-8, 2)
        flipped = bytes(byte ^ 0x3F for byte in file.read())
        file.seek(-8, 2)
        file.write(flipped)


def part_of(parts, name, number=1):
    """The file that holds the member `b`, as it was built."""
    _, part = parts.store.manifest(name, number)["parts"].values()
    return part


def is_served(parts, name):
    return name in parts.registry.serving and not parts.problem(name)


@pytest.fixture
def name(parts, new_name):
    """An ensemble at version 2, whose member `b` is a model that no other test uses."""
    parts.create(new_name)
    parts.swap(new_name, "b", own_model(new_name))
    return new_name


def own_model(name):
    return 1000 + int(name[1:])


def test_a_part_that_is_damaged_while_it_is_served_is_built_again(parts, name):
    damage(parts, part := part_of(parts, name, 2))
    wait_for(lambda: parts.store.files.local.is_intact(part) and is_served(parts, name))
    assert parts.live(name) == (2, vote(0, own_model(name)))


def test_a_change_does_not_reuse_a_damaged_part(parts, name):
    damage(parts, part_of(parts, name, 2))
    assert not parts.swap(name, "a", 3).warnings
    wait_for(lambda: is_served(parts, name))
    assert parts.live(name) == (3, vote(3, own_model(name)))


@pytest.mark.parametrize("lose", [damage, lambda parts, part: parts.store.files.remove(part)])
def test_a_rollback_restores_its_version_first(parts, name, lose):
    parts.swap(name, "b", 2)
    lose(parts, part := part_of(parts, name, 2))
    parts.rollback(name)
    assert parts.store.files.local.is_intact(part)
    assert parts.live(name) == (2, vote(0, own_model(name)))


def ruin(parts, name):
    """Damage the member `b` of version 2, and the file that it could be built from."""
    damage(parts, parts.upload(own_model(name)))
    damage(parts, part_of(parts, name, 2))


@pytest.mark.slow
def test_a_version_beyond_repair_is_refused_until_its_file_is_uploaded_again(parts, name):
    ruin(parts, name)
    wait_for(lambda: "is damaged. Upload it again" in (parts.problem(name) or ""))
    with pytest.raises(UnavailableError, match="damaged"):
        parts.registry.get(name)
    with pytest.raises(BuildError, match="damaged"):
        parts.swap(name, "a", 3)
    parts.upload(own_model(name))
    wait_for(lambda: is_served(parts, name))
    assert parts.live(name) == (2, vote(0, own_model(name)))


@pytest.mark.slow
def test_a_member_beyond_repair_can_be_swapped_but_not_rolled_back_to(parts, name):
    ruin(parts, name)
    assert parts.swap(name, "b", 2).warnings == [NOT_COMPARED]
    with pytest.raises(BuildError, match="damaged"):
        parts.rollback(name)
    wait_for(lambda: is_served(parts, name))
    assert parts.live(name) == (3, vote(0, 2))


def test_applying_the_same_definition_replaces_a_part_that_no_build_gives_again(parts, name):
    """So it is after an upgrade that changes what a build writes."""
    manifest = parts.store.manifest(name, 2)
    lost = parts.upload(b"a part from another release")
    manifest["parts"][list(manifest["parts"])[1]] = lost
    damage(parts, lost)
    with parts.store.editing(name) as catalog:
        number = catalog.add_version(manifest | {"files": [*manifest["files"], lost]})
        catalog.set_live(number, "apply", {})
    steps = []
    outcome = parts.changes.change(name, lambda same: same, ChangeOptions("apply", progress=steps.append))
    assert [step for step in steps if step.startswith("Building member")] == ['Building member "b"']
    assert (outcome.changed, outcome.warnings) == (True, [])
    assert parts.live(name) == (4, vote(0, own_model(name)))


@pytest.mark.slow
def test_after_a_restart_a_damaged_original_is_copied_from_the_models_folder(tmp_path):
    with running(tmp_path / "state") as parts:
        parts.create("e")
        files = parts.upload(1), part_of(parts, "e")
    for digest in files:
        damage(parts, digest)
    (tmp_path / "e.yaml").write_text("members: {b: b.joblib}")
    (tmp_path / "b.joblib").write_bytes(saved(1))
    with running(tmp_path / "state", folder=tmp_path) as parts:
        wait_for(lambda: is_served(parts, "e"))
        assert parts.live("e") == (1, vote(0, 1))
