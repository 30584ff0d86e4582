"""Kernels check no bounds, so steps check that their arrays fit each other and their rows."""

from ensembles.engine.flow import Unsupported


def require_fit(condition: object) -> None:
    if not condition:
        raise Unsupported("its fitted arrays do not fit each other or its input")
