"""How large a table may turn out to be, once it is unpacked."""

from dataclasses import dataclass

from ensembles.errors import InputError, LimitError

MAX_COLUMNS = 50_000


def unreadable(problem: str, row: int | None = None) -> InputError:
    return InputError(problem, code="bad_table", row=row)


@dataclass(frozen=True)
class Limits:
    rows: int | None = None
    size: int | None = None

    def check(self, *, rows: int = 0, size: int = 0, columns: int = 0) -> None:
        if self.rows is not None and rows > self.rows:
            raise LimitError(f"The table has more than {self.rows:,} rows. Send it in parts.")
        if self.size is not None and size > self.size:
            raise LimitError(f"The table unpacks to more than {self.size:,} bytes. Send it in parts.")
        if columns > MAX_COLUMNS:
            raise LimitError(f"The table has more than {MAX_COLUMNS:,} columns. Leave out those not needed.")
