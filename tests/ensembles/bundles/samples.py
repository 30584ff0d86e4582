"""Small bundles, and the means to alter one as a careless tool or a forger would."""

import hashlib
import io
import json
import zipfile

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from ensembles import stored
from ensembles.bundle_file import INDEX, write_bundle
from ensembles.files import Files
from tests.ensembles.samples import prepared, table

DATA, FRESH = table(120, 1), table(50, 2)[0]


class Clip(TransformerMixin, BaseEstimator):
    """A user's own step, which keeps a member from being compiled in full."""

    def fit(self, rows, labels=None):
        return self

    def transform(self, rows):
        return np.clip(rows, -2, 2)


def native(seed=0):
    return prepared(make_pipeline(Clip(), LogisticRegression())).fit(*table(400, seed))


def answers(ensemble, rows=FRESH):
    """Bytes that are equal only if the answers are, bit for bit."""
    return (ensemble.predict if ensemble.is_regression else ensemble.predict_proba)(rows).tobytes()


def entries(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(path, contents, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return path


def digest(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


class Forgery:
    """A bundle's contents, to be changed and then written with the right digests."""

    def __init__(self, path):
        self.path, self.files = path.with_name(f"forged-{path.name}"), Files(path.with_suffix(".files"))
        contents = entries(path)
        name = json.loads(contents.pop(INDEX))["manifest"].replace("sha256:", "files/")
        self.manifest = json.loads(contents.pop(name))
        for content in contents.values():
            self.add(content)

    def add(self, content):
        return self.files.write(lambda out: out.write(content))

    def read(self, digest):
        return stored.read(self.files.path(digest))

    def replace(self, old, value):
        """Store `value` in place of the file with the digest `old`."""
        stored.write(value, out := io.BytesIO())
        self.manifest = json.loads(json.dumps(self.manifest).replace(old, self.add(out.getvalue())))

    def write(self):
        with self.path.open("wb") as out:
            write_bundle(out, self.manifest, {each: self.files.path(each) for each in self.manifest["files"]})
        return self.path
