"""Files written by `dill.dump`, which hold the code of lambdas and of a notebook's own functions."""

import builtins
import dis
import io
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

from ensembles.errors import listed
from ensembles.members.messages import import_optional, unusable

MARK = b"dill._dill"


def import_dill() -> Any:
    """Importing dill changes how the whole process pickles, so that is undone unless the host imported it."""
    is_new = "dill" not in sys.modules
    dill = import_optional("dill")
    if is_new:
        dill.extend(False)
    return dill


def load(content: bytes, definitions: dict[str, Any]) -> Any:
    """dill leaves out the globals of a notebook's functions. They get `definitions` in their place."""
    namespace = {"__builtins__": builtins, "__name__": "__main__", **definitions}
    functions: list[FunctionType] = []

    class Unpickler(import_dill().Unpickler):  # type: ignore[misc]
        def find_class(self, module: str, name: str) -> Any:
            if (module, name) == ("__builtin__", "__main__"):
                return namespace
            found = super().find_class(module, name)
            if (module, name) != (MARK.decode(), "_create_function"):
                return found

            def noting(*arguments: Any) -> Any:
                functions.append(found(*arguments))
                return functions[-1]

            return noting

    # Without `ignore`, dill would swap the model's class for one of that name in the running program.
    model = Unpickler(io.BytesIO(content), ignore=True).load()
    used = {name for each in functions if each.__globals__ is namespace for name in _globals(each.__code__)}
    if missing := sorted(used.difference(namespace, vars(builtins))):
        raise unusable(
            f"was saved by dill without {listed(missing)}, which its functions use. Save it with "
            "`dill.dump(model, file, recurse=True)`, or give `--import` a module that defines them.",
            "missing_module",
        )
    return model


def _globals(code: CodeType) -> Iterator[str]:
    yield from (each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _globals(constant)
