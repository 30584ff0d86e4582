"""Where a large request's rows are cut into slices."""

import math

from ensembles.data.table import Table

SHORT_PART = 1024  # rows; shorter parts are joined, since each slice has a fixed cost
MOST_VIEWS = 4  # slices that may share one table's memory


def even_cuts(rows: int, most: int) -> list[slice]:
    """The fewest slices of at most `most` rows, all of about one size. Even no rows make one slice."""
    if rows <= most:
        return [slice(0, rows)]
    step = math.ceil(rows / math.ceil(rows / most))
    return [slice(start, start + step) for start in range(0, rows, step)]


def resized(parts: list[Table], most_rows: int) -> list[Table]:
    """The same rows, in order, in tables of at most `most_rows`."""
    groups, held = list[list[Table]](), SHORT_PART
    for part in parts:
        if max(held, len(part)) >= SHORT_PART:
            groups.append([])
            held = 0
        groups[-1].append(part)
        held += len(part)
    slices: list[Table] = []
    for table in map(Table.concat, groups):
        views = [table[cut] for cut in even_cuts(len(table), most_rows)]
        # A view carries all the table's words, and keeps all its values alive while it waits to be recorded.
        slices += views if len(views) <= MOST_VIEWS else map(Table.compacted, views)
    return slices
