"""The running experiments' shares and verdicts, for Prometheus. No report is made for them."""

from collections.abc import Iterator
from contextlib import suppress
from typing import get_args

from votary.errors import UnavailableError
from votary.experiments.plan import plan_of
from votary.monitoring.snapshot import Key
from votary.registry import Registry
from votary.replies import Verdict
from votary.store import Store


def experiment_gauges(store: Store, registry: Registry) -> Iterator[tuple[Key, float]]:
    """The shares are those by which this worker assigns. The verdicts are those that the watcher stored."""
    for name, serving in registry.serving.items():
        if (running := serving.experiment) is None:
            continue
        plan = plan_of(running)
        shares = plan.shares_by_stage[-1] if plan.shares else [1, *[0] * (len(plan.arms) - 1)]
        for arm, share in zip(plan.arms, shares, strict=True):
            yield ("experiment_share", name, running.name, arm), share
        if registry.current_problems().store:  # A scrape must not wait for a database that is away.
            continue
        with suppress(UnavailableError):
            stored = store.running(store.state(name))
            verdicts = stored.verdicts if stored and stored.id == running.id else None
            for arm in plan.arms[1:]:
                found = (verdicts or {}).get(arm, "undecided")
                for verdict in get_args(Verdict):
                    yield ("experiment_verdict", name, running.name, arm, verdict), verdict == found
