"""The cache of machine code and of layouts."""

import os
import subprocess
import sys

import numpy as np
import pytest

from ensembles.engine import cache
from ensembles.engine.kernels.columnwise import first_outside
from tests.needs import ROOT

KERNEL = """
import numpy as np
from ensembles.engine.kernels.jit import In1, kernel
from kernels_help import bonus

@kernel
def total(x: In1[np.float64]) -> float:
    return x[0] + x[1] + bonus()
"""
HELPER = """
from ensembles.engine.kernels.jit import helper

@helper
def bonus():
    return {}
"""
USE = "import numpy, kernels_own as k; print(k.total(numpy.ones(2)), bool(k.total.stats.cache_hits))"
PRELOAD = """
import kernels_own
from ensembles.engine.kernels.jit import load_cached

load_cached()
print(len(kernels_own.total.signatures))
"""
derived = []


def doubled(values):
    derived.append(len(values))
    return {"values": values * 2, "odd": np.arange(3, dtype=np.uint8)}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("VOTARY_CACHE", str(tmp_path / "cache"))
    derived.clear()
    return tmp_path / "cache"


def lay_out(seed=0):
    values = np.arange(200_000.0) + seed
    found = cache.layout(doubled, values)
    np.testing.assert_array_equal(found["values"], values * 2)
    assert found["odd"].tolist() == [0, 1, 2]
    return found


def python(code, folder):
    env = os.environ | {"PYTHONPATH": f"{ROOT}{os.pathsep}{folder}", "PYTHONDONTWRITEBYTECODE": "1"}
    return subprocess.run(
        [sys.executable, "-c", code], env=env, check=True, capture_output=True, text=True
    ).stdout


def test_machine_code_is_reused_until_it_is_damaged_or_a_helper_changes(folder, tmp_path):
    (tmp_path / "kernels_own.py").write_text(KERNEL)
    (tmp_path / "kernels_help.py").write_text(HELPER.format(1))
    assert python(PRELOAD, tmp_path).split() == ["0"]
    assert python(USE, tmp_path).split() == ["3.0", "False"]
    assert python(USE, tmp_path).split() == ["3.0", "True"]
    assert python(PRELOAD, tmp_path).split() == ["1"]
    (entry,) = (folder / "kernels").iterdir()
    entry.write_bytes(entry.read_bytes()[:-100])
    assert python(USE, tmp_path).split() == ["3.0", "False"]
    (tmp_path / "kernels_help.py").write_text(HELPER.format(10))
    assert python(USE, tmp_path).split() == ["12.0", "False"]


def test_every_kernel_compiles_ahead_and_then_loads_in_a_fresh_process(tmp_path):
    ahead = python("import ensembles.engine.__main__", tmp_path)
    load = "from ensembles.engine.kernels import jit; jit.compile_all()\n"
    hits = python(load + "print(sum(len(k.stats.cache_hits) for k in jit._kernels))", tmp_path)
    assert int(hits) == int(ahead.split()[0]) > 10


def test_a_kernel_names_the_argument_whose_type_is_wrong():
    with pytest.raises(TypeError, match="`x` must be"):
        first_outside(np.zeros((2, 2), dtype=np.float32), 0.0, 1.0, True)


def test_processors_that_share_a_cache_do_not_share_layouts(folder, monkeypatch):
    for features in ("+avx512f", "+avx2"):
        monkeypatch.setattr("numba.config.CPU_FEATURES", features)
        lay_out()
    assert len(derived) == 2


def test_a_layout_is_derived_again_when_another_module_of_it_changes(folder, tmp_path):
    (tmp_path / "own.py").write_text("from layout_part import BY\n\ndef derive(x):\n    return x + BY\n")
    use = "import numpy, own; from ensembles.engine import cache\n"
    for by in 1, 2:
        (tmp_path / "layout_part.py").write_text(f"BY = {by}\n")
        assert float(python(use + "print(cache.layout(own.derive, numpy.zeros(200_000))[0])", tmp_path)) == by


def test_a_large_layout_is_derived_once_and_mapped(folder):
    lay_out()
    assert not lay_out()["values"].flags.writeable
    assert len(derived) == 1


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[:-1], lambda b: b[:5000] + b"\xff" * 8 + b[5008:], lambda b: bytes(len(b))],
    ids=["empty", "cut short", "changed within an array", "zeroed"],
)
def test_a_damaged_layout_is_made_again(folder, damage):
    lay_out()
    (entry,) = (folder / "layouts").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    lay_out()
    lay_out()
    assert len(derived) == 2


def test_work_goes_on_where_the_folder_cannot_be_made(folder):
    folder.write_text("a file is in the way")
    lay_out()
    lay_out()
    assert len(derived) == 2


def test_a_folder_that_others_can_write_to_is_not_trusted(folder):
    lay_out()
    (folder / "layouts").chmod(0o777)
    lay_out()
    assert len(derived) == 2


def test_the_oldest_entries_make_room(folder, monkeypatch):
    monkeypatch.setitem(cache.MAX_BYTES, "layouts", 4_000_000)
    lay_out(0)
    (oldest,) = (folder / "layouts").iterdir()
    os.utime(oldest, (0, 0))
    lay_out(1)
    lay_out(2)
    assert not oldest.exists()
    lay_out(1)
    lay_out(2)
    assert len(derived) == 3
