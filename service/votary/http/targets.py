"""Reads the URL of a scoring route for the fast path, as the application's router would read it."""

from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

import httptools
from starlette.datastructures import QueryParams
from starlette.routing import compile_path

from ensembles.errors import VotaryError
from votary.protocols import SCORING
from votary.scoring.codec import Codec
from votary.scoring.request import Query

_PATHS = [(compile_path(path)[0], codec_type) for path, codec_type in SCORING.items()]


class Target(NamedTuple):
    codec_type: type[Codec]
    name: str | None
    query: Query


@lru_cache(maxsize=256)
def read_target(url: bytes) -> Target | None:
    """None for any other route, and for a URL that is to be refused."""
    with suppress(ValueError, VotaryError, httptools.HttpParserError):
        parsed = httptools.parse_url(url)
        path = unquote((parsed.path or b"").decode("ascii"))
        for pattern, codec_type in _PATHS:
            if found := pattern.match(path):
                given, parts = Query.model_validate(dict(QueryParams(parsed.query or b""))), found.groupdict()
                return Target(codec_type, parts.get("name"), given.with_path(parts))
    return None
