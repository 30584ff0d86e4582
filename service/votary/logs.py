"""The service's log: one line for each event, readable by default and JSON on request.

Modules log through `logging.getLogger(__name__)`, with fields in `extra`, and never pass inputs or tokens.
Control characters are escaped here, so that a user's text cannot forge a line or control a terminal.
"""

import json
import logging
import re
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any, Literal

LogFormat = Literal["text", "json"]

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)
"""The request being served. Every line logged on its behalf carries it."""

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}
_PLAIN = re.compile(r"[\w.:/@+-]+")


def configure_logging(format: LogFormat = "text", level: str = "info") -> None:
    """Send this process's log to standard error. Other libraries log only warnings and errors."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter() if format == "json" else TextFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    for package in ("votary", "ensembles"):
        logging.getLogger(package).setLevel(level.upper())


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **_fields(record),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = "".join(f"  {key}={_quote(value)}" for key, value in _fields(record).items())
        when = self.formatTime(record, "%Y-%m-%d %H:%M:%S")
        lines = [f"{when} {record.levelname.lower():<7} {record.getMessage().strip()}{fields}"]
        if record.exc_info:
            lines += [f"    {line}" for line in self.formatException(record.exc_info).split("\n")]
        return "\n".join(map(_escape, lines))


def _fields(record: logging.LogRecord) -> dict[str, Any]:
    fields = {"request_id": request_id.get(), **vars(record)}
    return {key: value for key, value in fields.items() if key not in _STANDARD and value is not None}


def _quote(value: object) -> str:
    plain = isinstance(value, str) and _PLAIN.fullmatch(value)
    return str(value) if plain else json.dumps(value, ensure_ascii=False, default=str)


def _escape(text: str) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
