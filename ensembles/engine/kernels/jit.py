"""`@kernel`: a function compiled by Numba at its first call, for the types in its annotations.

    @kernel
    def scale(x: In2[np.float64], by: float, out: Out2[np.float64]) -> None: ...

`In1` to `In3` are C-ordered arrays that the kernel only reads: read-only and writable ones share one piece of
machine code. `Out1` to `Out3` are written. Scalars are `int`, `float` and `bool`. A union gives one variant
for each choice, compiled when it is first used. `@helper` marks a function that only kernels call.

Machine code is cached by the source of the kernel's module and of the kernel modules that it imports.
"""

import hashlib
import importlib
import inspect
import itertools
import pkgutil
import sys
from collections.abc import Callable
from typing import Annotated, Any, TypeAlias, TypeVar, cast, get_args, get_origin, get_type_hints, overload

import numba
import numpy as np
from numba.core import compiler, serialize, types
from numba.core.caching import NullCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.core.runtime import rtsys

from ensembles.engine import cache

F = TypeVar("F", bound=Callable[..., Any])
S = TypeVar("S", bound=np.generic)

In1: TypeAlias = Annotated[np.ndarray[Any, np.dtype[S]], 1, True]
In2: TypeAlias = Annotated[np.ndarray[Any, np.dtype[S]], 2, True]
In3: TypeAlias = Annotated[np.ndarray[Any, np.dtype[S]], 3, True]
Out1: TypeAlias = Annotated[np.ndarray[Any, np.dtype[S]], 1, False]
Out2: TypeAlias = Annotated[np.ndarray[Any, np.dtype[S]], 2, False]
Out3: TypeAlias = Annotated[np.ndarray[Any, np.dtype[S]], 3, False]

_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}
# NumPy's error model leaves out the test before each division, which would stop a loop from vectorising.
_OPTIONS = {"nopython": True, "nogil": True, "error_model": "numpy"}
_kernels: list["_Kernel"] = []


def _choices(hint: Any) -> list[Any]:
    """The Numba types that an annotation allows."""
    if hint in _SCALARS:
        return [_SCALARS[hint]]
    if get_origin(hint) is Annotated:
        array, dimensions, readonly = get_args(hint)
        (scalar,) = get_args(get_args(array)[1])
        return [types.Array(numba.from_dtype(np.dtype(scalar)), dimensions, "C", readonly=readonly)]
    return [choice for option in get_args(hint) for choice in _choices(option)]


class _Cache(NullCache):  # type: ignore[misc]
    """Keeps each compiled variant in the engine's cache.

    Numba's own cache raises on a damaged entry, and does not notice an edit to a helper in another module.
    """

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        self._module = function.__module__
        self._name = (function.__module__, function.__qualname__, options, sys.version_info[:2])

    def _key(self, signature: Any, codegen: Any) -> str:
        versions = (numba.__version__, np.__version__, numba.config.BOUNDSCHECK, codegen.magic_tuple())
        parts = (self._name, signature, versions, cache.source_digest(self._module))
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def has(self, signature: Any, context: Any) -> bool:
        return cache.read("kernels", self._key(signature, context.codegen())) is not None

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Loading needs only Numba's runtime. Refreshing the whole context would add half a second of imports.
        rtsys.initialize(context)
        try:
            entry = cache.read("kernels", self._key(signature, context.codegen()))
            return entry and compiler.CompileResult._rebuild(context, *entry)
        except Exception:
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if not result.library.has_dynamic_globals:
            cache.write("kernels", self._key(signature, result.codegen), serialize.dumps(result._reduce()))


class _Kernel(CPUDispatcher):  # type: ignore[misc]
    """A Numba dispatcher that compiles only the variants that the annotations declare.

    A call with other but convertible types, such as a writable array for a read-only one, is registered as an
    alias of a declared variant. Later calls with those types then run no Python.
    """

    def __reduce__(self) -> str:
        """By name, like a function. Numba would build it again in another process, without `kernel`."""
        return str(self.py_func.__qualname__)

    def declared(self) -> dict[str, list[Any]]:
        hints = get_type_hints(self.py_func, include_extras=True)
        return {name: _choices(hints[name]) for name in inspect.signature(self.py_func).parameters}

    def _compile_for_args(self, *args: Any) -> Any:
        given = [self.typeof_pyval(value) for value in args]
        signature = []
        for actual, (name, choices) in zip(given, self.declared().items(), strict=True):
            fitting = [choice for choice in choices if self.typingctx.can_convert(actual, choice)]
            if not fitting:
                raise TypeError(f"{self.__name__}: `{name}` must be {choices}, not {actual}")
            signature.append(fitting[0])
        with global_compiler_lock:
            entry = self.compile(tuple(signature))
            codes = tuple(actual._code for actual in given)
            if given != signature and codes not in self.aliases:
                self.aliases.add(codes)
                self._insert(list(codes), entry, False)
        return entry


@overload
def kernel(function: F, /) -> F: ...
@overload
def kernel(**options: Any) -> Callable[[F], F]: ...
def kernel(function: Any = None, /, **options: Any) -> Any:
    """Compile a function for its annotations. Options, such as `fastmath`, are Numba's."""
    if function is None:
        return lambda function: kernel(function, **options)
    compiled = _Kernel(function, locals={}, targetoptions=_OPTIONS | options)
    compiled.aliases = set()
    compiled._cache = _Cache(function, options)
    _kernels.append(compiled)
    return compiled


def helper(function: F, **options: Any) -> F:
    """A function that is compiled into the kernels that call it, for whatever types they pass."""
    options |= {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(F, numba.jit(**_OPTIONS, **options)(function))


def inner(function: F) -> F:
    """A `helper` compiled without reference counting, which is faster. It may not make or return an array."""
    return helper(function, _nrt=False)


def compile_all() -> int:
    """Fill the cache with every variant of every kernel, as when building an image. Returns their number."""
    package = importlib.import_module("ensembles")
    for module in pkgutil.walk_packages(package.__path__, "ensembles."):
        if "kernels" in module.name:
            importlib.import_module(module.name)
    variants = _variants()
    for each, signature in variants:
        each.compile(signature)
    return len(variants)


def load_cached() -> None:
    """Load the variants of the imported kernels that the cache has, so that no first call waits for that."""
    for each, signature in _variants():
        if each._cache.has(signature, each.targetctx):
            each.compile(signature)


def _variants() -> list[tuple[_Kernel, tuple[Any, ...]]]:
    return [(each, types) for each in _kernels for types in itertools.product(*each.declared().values())]
