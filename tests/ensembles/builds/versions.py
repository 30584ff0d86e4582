"""Builds versions one after the other, as a server does, but in this process."""

import json
from pathlib import Path

from ensembles.builds.versions import build_manifest, open_manifest
from ensembles.definition.yaml_file import read_definition
from ensembles.files import Files
from ensembles.members.member import Loading
from tests.ensembles.audit.files import audit_version


class Versions:
    def __init__(self, folder):
        self.loading = Loading(Files(folder))
        self.live = None
        self.steps = []

    def apply(self, path, allow=()):
        definition = read_definition(path).map_files(lambda file: self.loading.files.add(Path(file)))
        self.steps = []
        built = build_manifest(
            definition, self.loading, live=self.live, allow=allow, progress=self.steps.append
        )
        self.live = json.loads(json.dumps(built, allow_nan=False))
        audit_version(self.live, self.loading)  # Whatever Votary builds must also be fit for a bundle.
        return open_manifest(self.live, self.loading)
