"""The type of a JSON object, for all layers."""

from typing import Any

Json = dict[str, Any]
