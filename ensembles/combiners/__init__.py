"""The combiners: vote, stack, cascade and gate.

Each is one file with its options, how it learns and how it combines. A new one joins `AnyCombiner` below.
"""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from ensembles.combiners.cascade import CascadeOptions
from ensembles.combiners.gate import GateOptions
from ensembles.combiners.stack import StackOptions
from ensembles.combiners.vote import VoteOptions


def _with_kind(value: Any) -> Any:
    """A definition may give the kind alone, or leave the kind out for a vote."""
    if isinstance(value, str):
        return {"kind": value}
    return {"kind": "vote"} | value if isinstance(value, dict) else value


AnyCombiner = Annotated[
    VoteOptions | StackOptions | CascadeOptions | GateOptions,
    Field(discriminator="kind"),
    BeforeValidator(_with_kind),
]
