"""`Client`'s methods for what live labels tell: quality, backtests and revisions."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import votary
from votary.client.base import BaseClient
from votary.client.connection import ensemble_path


class QualityCalls(BaseClient):
    def quality(
        self,
        name: str,
        *,
        since: str | float | None = None,
        every: str | float | None = None,
        by: str | None = None,
    ) -> votary.replies.Quality:
        """How the ensemble and its members have done by live labels. A duration is "30d", or seconds."""
        query = {"since": _duration(since), "every": _duration(every), "by": by}
        return self._get(votary.replies.Quality, ensemble_path(name, "quality"), **query)

    def compare(
        self, name: str, *, since: str | float | None = None, metric: str | Mapping[str, Any] | None = None
    ) -> votary.replies.Backtest:
        """Rank the members and combiners on recorded outputs and their labels.

        `since` is a duration such as "30d", or seconds. `metric` is a name, or {"cost": {CLASS: NUMBER, …}}.
        """
        written = json.dumps(metric, default=str) if isinstance(metric, Mapping) else metric
        query = {"since": _duration(since), "metric": written}
        return self._get(votary.replies.Backtest, ensemble_path(name, "compare"), **query)

    def revisions(self, name: str, *, version: int | None = None) -> votary.replies.Revisions:
        """How the weights of a version with `adapt: true` have moved. The default is the live version."""
        return self._get(votary.replies.Revisions, ensemble_path(name, "revisions"), version=version)


def _duration(value: str | float | None) -> str | None:
    return f"{value:f}s" if isinstance(value, int | float) else value
