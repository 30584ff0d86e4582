"""A body of feedback, JSON or a table, as columns of cells."""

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
from votary.settings import Settings

AT_ONCE = 16_384  # items, so that other requests get their turns
MOST_ITEMS = 10_000_000

Cells = dict[str, Sequence[Any]]  # `id`, and whichever of `row`, `label` and `reward` came


class Columns(BaseModel, extra="forbid"):
    id_column: str = Field("id", description="The column or key with each prediction's id.")
    label_column: str = "label"
    reward_column: str = "reward"

    def by_field(self) -> dict[str, str]:
        return {"id": self.id_column, "row": "row", "label": self.label_column, "reward": self.reward_column}


def read_items(
    body: bytes, form: str | None, columns: Columns, settings: Settings, numeric: bool
) -> Iterator[Cells]:
    """`form` is None for JSON. `numeric` says whether labels are numbers."""
    if form is None:
        return _of_json(_items(body), columns.by_field())
    if form not in MEDIA_TYPES:
        raise MediaTypeError(
            f"Feedback cannot be {quoted(form)}. Send JSON, or one of {listed(USUAL_TYPES)}."
        )
    return _of_table(body, columns.by_field(), settings, ("reward", "label") if numeric else ("reward",))


def _items(body: bytes) -> Iterable[Any]:
    document = large_json.parse(body)
    items = document.get("feedback") if isinstance(document, dict) else None
    if not isinstance(items, list | large_json.LongList):
        raise VotaryError(
            'The body must look like {"feedback": [{"id": "order-17", "label": "yes"}]}.', code="bad_request"
        )
    if len(items) > MOST_ITEMS:
        raise LimitError(f"There are over {MOST_ITEMS:,} items. Send fewer at a time.", code="too_many_rows")
    return items


def _of_json(items: Iterable[Any], names: dict[str, str]) -> Iterator[Cells]:
    """Keys match as column names do, and others are ignored."""
    items, folded = iter(items), {fold(name): name for name in names.values()}
    while some := [item if type(item) is dict else {} for item in islice(items, AT_ONCE)]:
        keys = set().union(*some)
        if loose := {
            key: folded[fold(key)] for key in keys.difference(names.values()) if fold(key) in folded
        }:
            some = [{loose[key]: item[key] for key in item if key in loose} | item for item in some]
            keys.update(loose.values())
        yield {f: [item.get(name) for item in some] for f, name in names.items() if f == "id" or name in keys}


def _of_table(
    body: bytes, names: dict[str, str], settings: Settings, numeric: Sequence[str]
) -> Iterator[Cells]:
    with open_sheet(
        body, wanted=tuple(names.values()), max_rows=MOST_ITEMS, max_bytes=settings.max_body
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
            for start in range(0, len(batch), AT_ONCE):
                yield {
                    field: batch.column(at).slice(start, AT_ONCE).to_pylist()
                    for field, at in positions.items()
                }
