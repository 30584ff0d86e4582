"""One file for each combiner: its options, how it learns and how it combines."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from ensembles.combiners.cascade import CascadeOptions
from ensembles.combiners.gate import GateOptions
from ensembles.combiners.stack import StackOptions
from ensembles.combiners.vote import VoteOptions


def _with_kind(value: Any) -> Any:
    if isinstance(value, str):
        return {"kind": value}
    return {"kind": "vote"} | value if isinstance(value, dict) else value


AnyCombiner = Annotated[
    VoteOptions | StackOptions | CascadeOptions | GateOptions,
    Field(discriminator="kind"),
    BeforeValidator(_with_kind),
]
