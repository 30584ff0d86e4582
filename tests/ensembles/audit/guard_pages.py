"""Makes a kernel that reads or writes outside one of its arguments crash the process.

Each call runs twice, on copies of its arrays that first start, and then end, at inaccessible memory. Unlike
Numba's own bounds checks, this also covers vector loads and raw pointers, and needs no compiling. It does not
cover the arrays that a kernel allocates itself, or a step from one part of a packed array into the next.
"""

import ctypes
import functools
import mmap
import sys

import numpy as np

from ensembles.engine.kernels.jit import _Kernel

GUARD, WINDOW = 1 << 35, 1 << 29  # A guard is longer than any 32-bit index reaches, and takes no memory.


@functools.cache
def _window(slot):
    memory = mmap.mmap(-1, 2 * GUARD + WINDOW, mmap.MAP_PRIVATE, prot=0)
    libc = ctypes.CDLL(None)
    start = np.frombuffer(memory, np.uint8).ctypes.data + GUARD
    failed = libc.mprotect(ctypes.c_void_p(start), ctypes.c_size_t(WINDOW), mmap.PROT_READ | mmap.PROT_WRITE)
    assert not failed
    return memory, np.ctypeslib.as_array((ctypes.c_uint8 * WINDOW).from_address(start))


def _placed(value, slot, at_end):
    if not isinstance(value, np.ndarray):
        return value
    assert value.flags.c_contiguous
    first = WINDOW - value.nbytes if at_end else 0
    copy = _window(slot)[1][first : first + value.nbytes].view(value.dtype).reshape(value.shape)
    copy[...] = value
    return copy


def _guarded(kernel):
    outputs = [i for i, types in enumerate(kernel.declared().values()) if getattr(types[0], "mutable", False)]

    def call(*arguments):
        for at_end in (False, True):
            copies = [_placed(value, slot, at_end) for slot, value in enumerate(arguments)]
            result = kernel(*copies)
        for i in outputs:
            if isinstance(arguments[i], np.ndarray):
                arguments[i][...] = copies[i]
        return result

    return call


def guard_kernels():
    """Guard every kernel of the modules that are imported. Only one thread may call them from then on."""
    guarded = functools.cache(_guarded)
    for name, module in list(sys.modules.items()):
        if name.startswith("ensembles."):
            for attribute, value in list(vars(module).items()):
                if isinstance(value, _Kernel):
                    setattr(module, attribute, guarded(value))
