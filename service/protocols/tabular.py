"""CSV, Parquet and Arrow as bodies and as replies."""

from functools import lru_cache

from ensembles.errors import quoted
from service.errors import MediaTypeError

MEDIA_TYPES = {
    "csv": "text/csv",
    "parquet": "application/vnd.apache.parquet",
    "arrow": "application/vnd.apache.arrow.stream",
}
FORMATS = {media_type: name for name, media_type in MEDIA_TYPES.items()} | {
    "application/csv": "csv",
    "text/tab-separated-values": "csv",
    "application/x-parquet": "parquet",
    "application/parquet": "parquet",
    "application/vnd.apache.arrow.file": "arrow",
}
# What curl, fetch and the like call a body when they are not told.
UNNAMED = ("", "text/plain", "application/x-www-form-urlencoded", "application/octet-stream")


@lru_cache(maxsize=64)
def given_format(content_type: bytes | None) -> str | None:
    """A table's format, None for JSON, or else the media type as it came."""
    media_type = (content_type or b"").decode("latin-1").partition(";")[0].strip().lower()
    return (
        None if media_type in UNNAMED or media_type.endswith("json") else FORMATS.get(media_type, media_type)
    )


@lru_cache(maxsize=64)
def wanted_format(accept: bytes | None) -> str | None:
    """The table format that the client likes best, or None for JSON, which is also what any other wish gets."""
    best, wanted = 0.0, None
    for choice in (accept or b"").decode("latin-1").lower().replace(" ", "").split(","):
        media_type, quality = choice.partition(";")[0], choice.partition(";q=")[2]
        liking = float(quality) if quality.replace(".", "", 1).isdecimal() else 1
        if liking > best and (media_type in FORMATS or media_type == "application/json"):
            best, wanted = liking, FORMATS.get(media_type)
    return wanted
