"""Finds the columns for which a change of `data` brings new evidence of their dtypes.

A library's own steps are fed 64-bit numbers unless `data` records another dtype, which CSV never does. A
member that was built without such a record does not depend on `data`, so the record's arrival must be noticed
here. Otherwise every change of `data` would have to rebuild every member.
"""

from collections.abc import Callable
from pathlib import Path

from ensembles.data.schema import fold_name
from ensembles.definition.model import Data
from ensembles.errors import VotaryError

_USUAL_TYPES = ("int64", "double", "string", "large_string")  # as Arrow names them


def retyped_columns(before: Data | None, after: Data | None, path_of: Callable[[str], Path]) -> set[str]:
    """The folded names of the columns with an unusual dtype in `after` that they did not have in `before`."""
    if after == before or not (unusual := _unusual_types(after, path_of)):
        return set()
    return {name for name, _ in unusual - _unusual_types(before, path_of)}


def _unusual_types(data: Data | None, path_of: Callable[[str], Path]) -> set[tuple[str, str]]:
    if data is None:
        return set()
    from ensembles.tables import open_sheet

    try:
        with open_sheet(path_of(data.path)) as sheet:
            types = {(fold_name(field.name), str(field.type)) for field in sheet.schema}
    except (VotaryError, OSError):  # The build reports a fault in the new `data`, and the old may be gone.
        return set()
    return {(name, kind) for name, kind in types if kind not in _USUAL_TYPES}
