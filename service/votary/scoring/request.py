"""A scoring request as a transport received it, and the reply for the transport to send.

Both are plain data, in Structs because those are quicker to make than dataclasses. A codec decodes the one
and encodes the other, so a transport knows no protocol.
"""

from collections.abc import Callable, Generator, Mapping, Sequence
from decimal import Decimal
from typing import Annotated
from uuid import UUID

import msgspec
from pydantic import BaseModel, Field

from ensembles.errors import quoted
from ensembles.result import MAX_REASONS
from votary.errors import NotFoundError

JSON = "application/json"
MAX_NAME = 256  # characters in an id or a unit
ID_TYPES = (str, int, float, Decimal, UUID)  # Databases export ids to Parquet as the last two.

Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME)]
Chunk = bytes | memoryview
Chunks = Generator[Chunk, None, None]


class Query(BaseModel, frozen=True):
    version: int | None = Field(None, ge=1, description="A kept version, in place of the live one.")
    votes: bool | None = Field(None, description="`false` leaves out `votes` and `weights`.")
    features: bool = Field(False, description="To explain: add each input's Shapley value.")
    reasons: int | None = Field(
        None, ge=1, le=MAX_REASONS, description="Add up to this many inputs that pushed each row most."
    )
    toward: str | None = Field(None, description="The class that `reasons` push toward. Default: the answer.")
    id: Name | None = Field(None, description="As in a JSON body.")
    unit: Name | None = Field(None, description="As in a JSON body.")
    id_column: Name | None = Field(None, description="As in a JSON body.")
    unit_column: Name | None = Field(None, description="As in a JSON body.")

    def with_path(self, parts: Mapping[str, str]) -> "Query":
        """This query with the version that a route's path gives, if it gives one."""
        if "version" not in parts:
            return self
        return self.model_copy(update={"version": version_number(parts["version"])})


def version_number(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 12):
        raise NotFoundError(
            f"There is no version {quoted(text)}: versions are numbers.", code="unknown_version"
        )
    return int(text)


class ScoringRequest(msgspec.Struct):
    name: str  # of the ensemble
    query: Query
    headers: Mapping[bytes, bytes]
    body: Chunk
    received_at: float  # by `perf_counter`


class Reply(msgspec.Struct):
    chunks: Sequence[Chunk]  # the body, in parts so that a large one is never copied whole
    media_type: str = JSON
    status: int = 200
    headers: Mapping[str, str] | None = None
    # In place of `chunks`, for a body that is encoded as it is read. Each call starts from the beginning,
    # and each step may take a while, so it belongs on a thread.
    stream: Callable[[], Chunks] | None = None
    close: Callable[[], None] = lambda: None  # frees what `stream` reads from
