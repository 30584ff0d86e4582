"""`Client`'s methods for backtests, and for the history of an ensemble that adapts."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import votary
from votary.client.base import BaseClient
from votary.client.connection import ensemble_path


class AdaptationCalls(BaseClient):
    def compare(
        self, name: str, *, since: str | float | None = None, metric: str | Mapping[str, Any] | None = None
    ) -> votary.replies.Backtest:
        """Rank the members and combiners on recorded outputs and their labels.

        `since` is a duration such as "30d", or seconds. `metric` is a name, or {"cost": {CLASS: NUMBER, …}}.
        """
        written = json.dumps(metric, default=str) if isinstance(metric, Mapping) else metric
        since = f"{since:f}s" if isinstance(since, int | float) else since
        return self._get(votary.replies.Backtest, ensemble_path(name, "compare"), since=since, metric=written)

    def revisions(self, name: str, *, version: int | None = None) -> votary.replies.Revisions:
        """How the weights of a version with `adapt: true` have moved. The default is the live version."""
        return self._get(votary.replies.Revisions, ensemble_path(name, "revisions"), version=version)
