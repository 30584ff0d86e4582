"""Decodes the body of a feedback request, which is JSON or a table, into columns of unchecked cells."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from pydantic import BaseModel, Field

from ensembles.data.schema import fold, locate
from ensembles.errors import InputError, LimitError, VotaryError, listed, quoted
from ensembles.tables import MEDIA_TYPES, open_sheet
from votary.errors import MediaTypeError
from votary.protocols.tabular import USUAL_TYPES
from votary.scoring import large_json
from votary.scoring.request import Chunk
from votary.settings import Settings

ITEMS_AT_ONCE = 16_384  # Decoding holds the GIL, so it is done in short steps.
MAX_ITEMS = 10_000_000

FeedbackCells = dict[str, Sequence[Any]]  # `id`, and those of `row`, `label` and `reward` that were sent


class FeedbackColumns(BaseModel, extra="forbid"):
    """The query of a feedback request, which says what its columns are called."""

    id_column: str = Field("id", description="The column or key with each prediction's id.")
    label_column: str = "label"
    reward_column: str = "reward"

    def by_field(self) -> dict[str, str]:
        return {"id": self.id_column, "row": "row", "label": self.label_column, "reward": self.reward_column}


def read_items(
    body: Chunk, media_type: str | None, columns: FeedbackColumns, settings: Settings, numeric: bool
) -> Iterator[FeedbackCells]:
    """`media_type` is None for JSON. `numeric` says whether labels are numbers."""
    if media_type is None:
        return _of_json(_items(body), columns.by_field())
    if media_type not in MEDIA_TYPES:
        raise MediaTypeError(
            f"Feedback cannot be {quoted(media_type)}. Send JSON, or one of {listed(USUAL_TYPES)}."
        )
    return _of_table(body, columns.by_field(), settings, ("reward", "label") if numeric else ("reward",))


def _items(body: Chunk) -> Iterable[Any]:
    document = large_json.parse(body)
    items = document.get("feedback") if isinstance(document, dict) else None
    if not isinstance(items, list | large_json.LongList):
        raise VotaryError(
            'The body must look like {"feedback": [{"id": "order-17", "label": "yes"}]}.', code="bad_request"
        )
    if len(items) > MAX_ITEMS:
        raise LimitError(f"There are over {MAX_ITEMS:,} items. Send fewer at a time.", code="too_many_rows")
    return items


def _of_json(items: Iterable[Any], names: dict[str, str]) -> Iterator[FeedbackCells]:
    """Keys are matched as loosely as a table's column names are. Unknown keys are ignored."""
    items, folded = iter(items), {fold(name): name for name in names.values()}
    while step := [item if type(item) is dict else {} for item in islice(items, ITEMS_AT_ONCE)]:
        keys = set().union(*step)
        if respelled := {
            key: folded[fold(key)] for key in keys.difference(names.values()) if fold(key) in folded
        }:
            step = [{respelled[key]: item[key] for key in item if key in respelled} | item for item in step]
            keys.update(respelled.values())
        yield {f: [item.get(name) for item in step] for f, name in names.items() if f == "id" or name in keys}


def _of_table(
    body: Chunk, names: dict[str, str], settings: Settings, numeric: Sequence[str]
) -> Iterator[FeedbackCells]:
    with open_sheet(
        body, wanted=tuple(names.values()), max_rows=MAX_ITEMS, max_bytes=settings.max_body
    ) as sheet:
        positions = {}
        for field, name in names.items():
            try:
                positions[field] = locate([name], sheet.names)[0]
            except InputError as error:
                if field == "id" or error.code != "missing_column":
                    raise
        if not positions.keys() & {"label", "reward"}:
            raise VotaryError(
                f"No column is named {quoted(names['label'])} or {quoted(names['reward'])}; the table has "
                f"{listed(sheet.names)}. Rename one, or name it with `label_column` or `reward_column`.",
                code="missing_column",
            )
        for batch in sheet:
            batch = sheet.numbers(batch, [positions[field] for field in numeric if field in positions])
            for start in range(0, len(batch), ITEMS_AT_ONCE):
                yield {
                    field: batch.column(at).slice(start, ITEMS_AT_ONCE).to_pylist()
                    for field, at in positions.items()
                }
