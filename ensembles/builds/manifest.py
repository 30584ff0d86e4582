"""The JSON document that the store keeps for each version. Its keys are part of the stored format."""

from typing import Any, NotRequired, TypedDict

# The step of a build in which the native members of the live version first run. Its supervisor watches it.
STARTING_LIVE = "Starting the live version"


class Manifest(TypedDict):
    """Files are named by their digests."""

    format: int
    revision: NotRequired[int]  # the lowest of its members' revisions
    definition: dict[str, Any]
    ensemble: str  # the file that holds all of the ensemble but its members
    parts: dict[str, str]  # the file of each member, or of each model opened by `from`, by its key
    members: list[str]  # the members' keys, in order
    files: list[str]  # every file that the version needs, the originals included
    description: dict[str, Any]  # what `Ensemble.describe` gives
    scores: dict[str, float | None] | None  # the ensemble's, on `data`
    changed_share: float | None  # of the rows of `data`, those whose answer differs from the live version's
    comparison: NotRequired[dict[str, Any]]  # with the version that was live, as `before_after` gives it
    reread: NotRequired[list[str]]  # the members that answer otherwise than then, from the same files
