"""A scoring request as a transport received it, and the reply for the transport to send.

Both are plain data. A codec decodes the one and encodes the other, so a transport knows no protocol.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

from pydantic import BaseModel, Field

JSON = "application/json"
MAX_NAME = 256  # characters in an id or a unit

Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME)]
Chunk = bytes | memoryview


class Query(BaseModel, frozen=True):
    version: int | None = Field(None, ge=1, description="A kept version, in place of the live one.")
    votes: bool | None = Field(None, description="`false` leaves out `votes` and `weights`.")
    features: bool = Field(False, description="To explain: add each input's Shapley value.")
    id: Name | None = Field(None, description="As in a JSON body.")
    unit: Name | None = Field(None, description="As in a JSON body.")
    id_column: Name | None = Field(None, description="As in a JSON body.")
    unit_column: Name | None = Field(None, description="As in a JSON body.")


@dataclass(slots=True)
class ScoringRequest:
    name: str  # of the ensemble
    query: Query
    headers: Mapping[bytes, bytes]
    body: bytes
    received_at: float  # by `perf_counter`


@dataclass(slots=True)
class Reply:
    chunks: Sequence[Chunk]  # the body, in parts so that a large one is never copied whole
    media_type: str = JSON
    status: int = 200
    headers: Mapping[str, str] | None = None
