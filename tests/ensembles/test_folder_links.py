"""Symbolic links in a model's folder, which is packed into one archive."""

import zipfile

import pytest

import ensembles
from ensembles.errors import BuildError
from ensembles.files import Files, digest_of


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/MLmodel").write_text("flavors: {}")
    return tmp_path / "model"


def link(folder, target):
    (folder / target).write_text("content")
    (folder / "link").symlink_to(target)


@pytest.mark.parametrize("target", ["inside", f"../{'0f' * 15}", f"../SHA256E-s7--{'0f' * 32}.pkl"])
def test_a_link_within_the_folder_or_into_a_cache_is_followed(tmp_path, folder, target):
    link(folder, target)
    (tmp_path / "current").symlink_to(folder)
    files = Files(tmp_path / "files")
    assert zipfile.Path(files.path(files.add(tmp_path / "current")), "link").read_text() == "content"


def test_any_other_link_is_refused(tmp_path, folder):
    link(folder, "../admin-token")
    for pack in (digest_of, Files(tmp_path / "files").add):
        with pytest.raises(PermissionError, match='"link" leads out of the folder'):
            pack(folder)
    with pytest.raises(BuildError, match='"link" leads out of the folder'):
        ensembles.build({"m": folder})
