"""Alters the corpus's files, and runs whichever pass the audit with their kernels between guard pages.

    python -m tests.ensembles.audit.fuzzing FOLDER FIRST STOP [FIELD FLAW]

It prints each seed before trying it, and ends with the counts. An error or a crash is a failure. With FIELD,
such as Trees.cuts, only that is altered, and the audit overlooks the flaws whose message holds FLAW.
"""

import contextlib
import faulthandler
import json
import random
import sys
import tempfile
import warnings
from collections import Counter, defaultdict
from dataclasses import is_dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from ensembles import flaws, stored, threads
from ensembles.audit import audit_answer
from ensembles.builds.opened import Opened
from ensembles.data.from_frames import as_table
from ensembles.errors import BuildError, VotaryError
from ensembles.members import NativeMember
from ensembles.members.outputs import Outputs
from ensembles.result_columns import rows_of
from tests.ensembles.audit.corpus import loading_of
from tests.ensembles.audit.files import changed, places, read_whole, written
from tests.ensembles.audit.guard_pages import guard_kernels
from tests.ensembles.samples import table

SECONDS = 600  # for one seed, after which it counts as a hang
NUMBERS = [0, 1, -1, 2, -2, 3, 7, 255, 10**4, 10**6, 2**24, 2**31 - 1, -(2**31), 2**40, 2**63 - 1, -(2**63)]
FLOATS = [0.5, -0.5, 1e300, -1e300, np.inf, -np.inf, np.nan]
STRANGE = [
    None,
    True,
    5,
    2**70,
    1.5,
    "",
    "x",
    "\ud800",
    (),
    ((),),
    {},
    {"x": 1},
    np.zeros(0),
    np.zeros((1, 1)),
]
DTYPES = ["?", "u1", "i4", "u4", "i8", "f2", "f4", "f8", ">f8", ">i8"]
JSON = [
    None,
    -1,
    0,
    1,
    8,
    10**12,
    1e3,
    "",
    "O",
    "V64",
    "(9999,9999)f8",
    "array",
    "dict",
    [],
    [-1],
    [0, 10**15],
    {},
]


def _other_number(rng, number):
    return rng.choice([number + 1, number - 1, rng.choice(NUMBERS), rng.choice(NUMBERS[:7])])


def _other_array(rng, array):
    how = rng.randrange(10)
    if how < 6 and array.size:
        flat = array.flatten()
        at = rng.choice([0, -1, rng.randrange(flat.size), rng.randrange(flat.size)])
        edge = rng.choice([flat[at], flat.max(), flat.min()]).item()
        odd = array.dtype.kind == "f" and rng.random() < 0.4
        flat[at] = np.array(rng.choice(FLOATS) if odd else float(_other_number(rng, edge))).astype(
            array.dtype
        )
        return flat.reshape(array.shape)
    if how < 8 and array.ndim:
        axis = rng.randrange(array.ndim)
        length = array.shape[axis]
        other = max(rng.choice([0, 1, length - 1, length + 1, length // 2, 2 * length]), 0)
        return np.resize(array, (*array.shape[:axis], other, *array.shape[axis + 1 :]))
    if how == 8:
        return rng.choice([array.T, array.ravel(), array[None], array[..., None], np.flip(array)])
    return array.astype(rng.choice(DTYPES))


def _other(rng, value, peers):
    """Mostly a value of the same type, so that the deeper checks are reached. `peers` fill the same field."""
    chance = rng.random()
    if chance < 0.06:
        return rng.choice(STRANGE)
    if chance < 0.2 or value is None or isinstance(value, str) or is_dataclass(value):
        return rng.choice(peers)
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return rng.choice(FLOATS) if isinstance(value, float) and chance < 0.6 else _other_number(rng, value)
    if isinstance(value, np.ndarray):
        return _other_array(rng, value)
    items = list(value.items() if isinstance(value, dict) else value)
    at = rng.randrange(len(items) or 1)
    return type(value)(
        rng.choice([[], items[::-1], items[:at] + items[at + 1 :], items + items[at : at + 1]])
    )


def _other_bytes(rng, data):
    """A file that is cut, extended or flipped, or whose header has another value where no writer puts one."""
    start = len(stored.MAGIC) + 8
    end = start + int.from_bytes(data[start - 8 : start], "little")
    at = rng.randrange(rng.choice([start, end, len(data), len(data)]))
    if rng.random() < 0.5:
        flipped = data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :]
        return rng.choice([data[:at], data + bytes(64), flipped, flipped])
    header = json.loads(data[start:end])
    framing = {"format", "sizes", "$", "index", "dtype", "shape", "items"}
    path = rng.choice([path for path, _, _ in places(header) if framing & set(path[-2:])])
    text = json.dumps(changed(header, path, lambda _: rng.choice(JSON))).encode()
    text += b" " * ((end - start - len(text)) % stored.ALIGNMENT)  # so that the arrays stay aligned
    return stored.MAGIC + len(text).to_bytes(8, "little") + text + data[end:]


class Fuzzer:
    def __init__(self, folder, field=None):
        self.loading = loading_of(folder)
        self.values = [stored.read(path) for path in sorted(folder.glob("*.stored"))]
        # Fields are drawn evenly, so that the many inputs of a schema do not crowd out a rare step.
        self.places, self.peers = defaultdict(list), defaultdict(list)
        for value in self.values:
            for path, holder, found in places(value):
                if field in (None, f"{holder[0].__name__}.{holder[1]}"):
                    self.places[holder].append((value, path))
                self.peers[holder, isinstance(path[-1], int)].append(found)
        usual = table(40)[0].assign(note="w1 w2 w3 w4 w5 w6 w7 w8 w9 w10 w11 w0")
        odd = [{"kind": "unheard of"}, {"kind": None}, {"a": np.nan}, {"a": 1e30, "b": -1e30}, {"note": ""}]
        self.frames = [usual, pd.concat([usual] * 14), *(usual[:1].assign(**cells) for cells in odd)]

    def alter(self, seed, path):
        rng = random.Random(seed)
        holder = rng.choice(list(self.places))
        value, place = rng.choice(self.places[holder])
        if seed % 10 == 0:
            path.write_bytes(_other_bytes(rng, written(value, path).read_bytes()))
            return "its bytes"
        peers = self.peers[holder, isinstance(place[-1], int)]
        written(changed(value, place, lambda old: _other(rng, old, peers)), path)
        return place

    def run(self, value):
        """Only Votary's own errors are allowed. A library may fail to open a native member as it likes."""
        members = value.roster.members + (() if isinstance(value, Opened) else value.combiner.models)
        for member in members:
            try:
                member.warm(self.loading)
                if isinstance(member, NativeMember):
                    audit_answer(member)
            except Exception as error:
                if member.compiled and not isinstance(error, VotaryError):
                    raise
                return "could not warm"
        for frame in self.frames:
            with contextlib.suppress(VotaryError):
                rows = as_table(value.schema, frame)
                if isinstance(value, Opened):
                    [Outputs(rows).of(member) for member in members]
                    continue
                result = value.combine(Outputs(rows))
                rows_of(result.result)
                if frame is self.frames[0] and np.isfinite(result.blend).all():
                    value.explanations(rows[:1])
        return "ran"

    def attempt(self, seed):
        with tempfile.TemporaryDirectory() as folder:
            print(seed, self.alter(seed, Path(folder, "file")), flush=True)
            try:
                value = read_whole(Path(folder, "file"))
            except BuildError as error:
                if error.code != "bad_bundle":
                    raise
                return "refused"
            return self.run(value)


def overlook(text):
    require = flaws.require
    for name, module in list(sys.modules.items()):
        if name.startswith("ensembles.") and vars(module).get("require") is require:
            module.require = lambda condition, flaw: require(text in flaw or condition, flaw)


def main(folder, first, stop, field=None, flaw=None):
    warnings.simplefilter("ignore")
    threads.set_budget(1)
    guard_kernels()
    if flaw:
        overlook(flaw)
    fuzzer, counts = Fuzzer(Path(folder), field), Counter()
    for seed in range(int(first), int(stop)):
        faulthandler.dump_traceback_later(SECONDS, exit=True)
        counts[fuzzer.attempt(seed)] += 1
    print(json.dumps(counts))


if __name__ == "__main__":
    faulthandler.enable()
    main(*sys.argv[1:])
