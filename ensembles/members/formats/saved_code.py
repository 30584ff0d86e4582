"""Pickles by dill and cloudpickle, which hold the bytecode of lambdas and of a notebook's own functions."""

import builtins
import dis
import io
import opcode
import pickle
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from types import CodeType, FunctionType
from typing import Any

from ensembles.errors import listed
from ensembles.members.formats.failures import OTHER_VERSION
from ensembles.members.messages import import_optional, unusable

_DILL = "dill._dill"


def holds_code(content: bytes) -> bool:
    """Whether `load` is to read this pickle. A joblib file may name dill too, but only joblib reads it."""
    if by_dill := _DILL.encode() in content:
        _import_dill()  # before the pickle itself does
    return (by_dill or b"cloudpickle.cloudpickle" in content) and b"joblib.numpy_pickle" not in content


def load(content: bytes, definitions: dict[str, Any]) -> Any:
    """dill leaves out the globals of a notebook's functions. They get `definitions` in their place."""
    namespace = {"__builtins__": builtins, "__name__": "__main__", **definitions}
    functions: list[FunctionType] = []

    def make_function(create: Callable[..., FunctionType], *arguments: Any) -> FunctionType:
        functions.append(create(*arguments))
        return functions[-1]

    def find_type(find: Callable[[str], type], name: str) -> Any:
        return partial(_make_code, CodeType) if name == "CodeType" else find(name)

    wrappers: dict[str, Callable[..., Any]] = {
        "_create_function": make_function,  # dill's
        "_create_code": _make_code,  # dill's
        "_builtin_type": find_type,  # cloudpickle's
    }
    base: Any = _import_dill().Unpickler if _DILL.encode() in content else pickle.Unpickler

    class Unpickler(base):  # type: ignore[misc]
        def find_class(self, module: str, name: str) -> Any:
            if (module, name) == ("__builtin__", "__main__"):
                return namespace
            found = super().find_class(module, name)
            is_wrapped = name in wrappers and module.startswith((_DILL, "cloudpickle."))
            return partial(wrappers[name], found) if is_wrapped else found

    # dill's own `load` would swap the model's class for one of that name in the running program.
    model = pickle.Unpickler.load(Unpickler(io.BytesIO(content)))
    used = {name for each in functions if each.__globals__ is namespace for name in _globals(each.__code__)}
    if missing := sorted(used.difference(namespace, vars(builtins))):
        raise unusable(
            f"was saved by dill without {listed(missing)}, which its functions use. Save it with "
            "`dill.dump(model, file, recurse=True)`, or give `--import` a module that defines them.",
            "missing_module",
        )
    return model


def _import_dill() -> Any:
    """Importing dill changes how the whole process pickles, so that is undone unless the host imported it."""
    is_new = "dill" not in sys.modules
    dill = import_optional("dill")
    if is_new:
        dill.extend(False)
    return dill


def _make_code(create: Callable[..., CodeType], *arguments: Any) -> CodeType:
    """Python runs any bytecode unchecked, and that of another version can crash it."""
    bytecode = next(this for last, this in pairwise(arguments) if type(last) is int and type(this) is bytes)
    if not _is_for_this_python(bytecode):
        raise unusable(
            "holds code that dill or cloudpickle saved under another version of Python than the installed "
            f"{sys.version_info.major}.{sys.version_info.minor}. Use that version, or move the code into a "
            "module, save the model with joblib and give `--import`.",
            OTHER_VERSION,
        )
    return create(*arguments)


def _is_for_this_python(bytecode: bytes) -> bool:
    """No version is recorded, but each numbers its instructions anew, and leaves other gaps for caches."""
    gaps: Any = opcode._inline_cache_entries  # type: ignore[attr-defined]  # by number, or from 3.13 by name
    names = [dis.opname[number] for number in bytecode[::2]]
    expected: list[str] = []
    for name in names:
        if name in dis.opmap and name != "CACHE":
            gap = gaps.get(name, 0) if isinstance(gaps, dict) else gaps[dis.opmap[name]]
            expected += [name, *["CACHE"] * gap]
    return "RESUME" in names and names == expected


def _globals(code: CodeType) -> Iterator[str]:
    yield from (each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _globals(constant)
