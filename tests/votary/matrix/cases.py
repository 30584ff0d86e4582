"""A kind of ensemble made real: fitted, saved, served, and able to judge a reply."""

import json
from copy import copy
from functools import cached_property

import joblib
import numpy as np
import pytest
import skl2onnx
from sklearn.base import clone

import ensembles
from tests.votary.changes.helpers import ok, rollback, upload
from tests.votary.matrix.kinds import KINDS, customers
from tests.votary.matrix.oracles import label_text

DATA_SEED = 100
FOLDS = np.arange(400) % 3


class FoldMean:
    """The models of a cross-validation on `data`, each fitted on a seeded part of its own training rows."""

    def __init__(self, model, kind, seed):
        rows = customers(len(FOLDS), DATA_SEED)
        kept = np.random.default_rng(seed).random(len(FOLDS)) < 0.6
        parts = [rows[kept & (k != FOLDS)] for k in range(3)]
        self.models = [clone(model).fit(part[kind.inputs], part[kind.target]) for part in parts]

    def predict_proba(self, rows):
        return np.mean([model.predict_proba(rows) for model in self.models], axis=0)

    def predict(self, rows):
        return self.models[0].classes_[self.predict_proba(rows).argmax(axis=1)]


class Trained:
    """The models of a kind, fitted on the rows of one seed, and a definition of them in `folder`."""

    def __init__(self, name, folder, seed):
        self.kind, self.folder = KINDS[name], folder
        kind, rows = self.kind, customers(200, seed)
        given, target = kind.feed(rows[kind.inputs]), rows[kind.target]
        self.models = {
            member: FoldMean(model, kind, seed) if kind.folds else model.fit(given, kind.taught(target))
            for member, model in kind.members().items()
        }
        self.classes = None if target.dtype == float else sorted(set(target.tolist()))
        (folder / name).mkdir(parents=True)
        self.files = {member: f"{name}/{member}" for member in self.models}
        for member, model in self.models.items():
            if kind.onnx:
                graph = skl2onnx.to_onnx(model, given[:1].astype("float32"))
                (folder / self.files[member]).write_bytes(graph.SerializeToString())
            else:
                joblib.dump(model.models if kind.folds else model, folder / self.files[member])
        data, self.data = customers(400, DATA_SEED), f"{name}/data.csv"
        columns = {"target": data[kind.target]} | ({"fold": FOLDS} if kind.folds else {})
        self.named(data).assign(**columns).to_csv(folder / self.data, index=False)
        self.path = folder / f"{name}.yaml"
        self.path.write_text(json.dumps(self.definition(str)))

    def definition(self, reference):
        """`reference` gives what stands in the definition for a file's path."""
        files = {member: reference(file) for member, file in self.files.items()}
        data = {"path": reference(self.data), "target": "target"}
        if self.kind.folds:
            files, data = (
                {member: {"folds": [file]} for member, file in files.items()},
                data | {"fold": "fold"},
            )
        return self.kind.arrange(files) | self.kind.keys | {"data": data}

    def with_member(self, member, other):
        """This ensemble once a member is swapped for the one that `other` has."""
        mixed = copy(self)
        vars(mixed).pop("library", None)
        mixed.models = self.models | {member: other.models[member]}
        mixed.files = self.files | {member: other.folder / other.files[member]}
        mixed.path = other.folder / f"mixed-{self.path.name}"
        mixed.path.write_text(json.dumps(mixed.definition(lambda file: str(self.folder / file))))
        return mixed

    def named(self, rows):
        """The inputs, under the names by which callers send them."""
        return rows[self.kind.inputs].set_axis(self.kind.names or self.kind.inputs, axis=1)

    def call(self, method, rows):
        given = self.kind.feed(rows[self.kind.inputs])
        return {member: getattr(model, method)(given) for member, model in self.models.items()}

    @cached_property
    def library(self):
        return ensembles.load(self.path)

    def expected(self, rows):
        """For each row, a dict with the columns of a table reply."""
        return self.kind.oracle(self, rows[self.kind.inputs]).to_dict("records")

    def check(self, found, rows, *columns):
        """`found` has a dict for each row. It must match the oracle in these columns, or else in all."""
        self.compare(found, self.expected(rows), *columns)

    def compare(self, found, expected, *columns):
        assert len(found) == len(expected) > 0
        for answer, right in zip(found, expected, strict=True):
            for name in columns or right:
                value, wanted = answer.get(name), right[name]
                if name == "set" and isinstance(value, str):  # CSV and tensors hold it as JSON
                    value = json.loads(value)
                if isinstance(wanted, float):
                    assert value == pytest.approx(wanted, abs=self.kind.tolerance), (name, answer, right)
                else:
                    assert (type(value), value) == (type(wanted), wanted), (name, answer, right)


def flat(predictions):
    """The objects of a JSON reply, with the columns of a table reply."""
    return [
        row
        | {f"probability_{label}": value for label, value in (row.get("probabilities") or {}).items()}
        | dict(zip(("lower", "upper"), row.get("interval", ()), strict=False))
        | {f"vote_{member}": vote for member, vote in row["votes"].items()}
        for row in predictions
    ]


def as_json(frame):
    """A frame's rows, as a caller would write them: dates as ISO 8601, and null for a missing value."""
    cells = frame.astype(object).where(frame.notna(), None).to_dict("records")
    return json.loads(json.dumps(cells, default=lambda date: date.isoformat()))


class Case:
    """One kind in the server. `first` is version 1, which each test leaves live."""

    def __init__(self, name, first, site):
        self.name, self.first, self._site = name, first, site
        self.path = f"/v1/ensembles/{name}"
        self.rows = customers(60, 7)
        self.frame = first.named(self.rows)
        self.records = as_json(self.frame)

    @property
    def server(self):
        return self._site.server

    def predict(self, rows=None, params=None, **fields):
        """The flat answers to these rows, or to the usual ones. Each row's `key` is sent with it."""
        rows = self.rows if rows is None else rows
        frame = self.first.named(rows).assign(**({"key": rows.key} if "key" in rows else {}))
        return flat(self.server.predict(self.name, as_json(frame), params, **fields)["predictions"])

    @cached_property
    def second(self):
        """Version 2, of models that were fitted on other rows. It is made live, and rolled back."""
        second = Trained(self.name, self._site.scratch, 1)
        definition = second.definition(lambda file: upload(self.server, (second.folder / file).read_bytes()))
        assert ok(self.server.admin.put(f"{self.path}?allow=worse", json=definition))["version"] == 2
        self.make_live(1)
        return second

    def make_live(self, version):
        ok(rollback(self.server, self.name, version))

    def shares(self, values):
        """Each value's share, by its text."""
        texts = [None if value is None else label_text(value) for value in values]
        return {text: pytest.approx(np.mean([each == text for each in texts])) for text in set(texts)}
