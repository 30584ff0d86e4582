import pytest

from tests.ensembles.audit import corpus
from tests.ensembles.audit.files import written


@pytest.fixture(scope="package")
def folder(tmp_path_factory):
    """Holds the corpus, as one `NAME.stored` for each value, and in `files` what its native members open."""
    folder = tmp_path_factory.mktemp("corpus")
    for name, value in corpus.build(folder).items():
        written(value, folder / f"{name}.stored")
    return folder
