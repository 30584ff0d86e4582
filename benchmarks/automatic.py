"""Seeded simulations of experiments that act by themselves, through the server's own report and rules.

Rows come one a second. The experiment is looked at every 100 rows, or once they have grown by a twentieth.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ensembles.result import Result
from votary.experiments.actions import CANARY_STEPS, on_report, plan_after
from votary.experiments.analysis.report import make_report
from votary.experiments.estimate import estimate
from votary.experiments.label_queue.sampling import draw_chances
from votary.experiments.plan import Plan
from votary.experiments.planning import default_margin
from votary.experiments.samples import Sample
from votary.records.feedback_logs import FEEDBACK
from votary.records.join import SentFeedback
from votary.records.keys import class_hashes
from votary.replies import Action, Need
from votary.store import StoredExperiment

START = 1.7e9
CLASSES = ("no", "yes")
ACCURACY, BASE_RATE = 0.86, 0.2
RECALLS = np.array([0.92, 0.62])  # control's, by class
LATE = 2000  # seconds until a late label of "no" comes. Those of "yes" come within a quarter of that.
LAG = 20  # the rows that workers still assign by the old shares after an action


@dataclass(frozen=True)
class World:
    """Two classes, and arms whose accuracy is that of control plus their `gains`."""

    gains: tuple[float, ...] = (0,)
    rows: int = 100_000  # until the deadline
    rising: bool = False  # The base rate goes from 20% to 50% in 10,000 rows, and all arms' accuracy falls.
    late: bool = False  # The arms also favour "yes", whose labels come sooner.
    busy: bool = False  # A few units send most rows, and all of a unit's rows turn out alike.

    def draw(self, random: np.random.Generator) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """Each row's unit, its label, and every arm's answer."""
        rows = np.arange(self.rows)
        units = (self.rows * random.random(self.rows) ** 4).astype(int) if self.busy else rows
        rate = BASE_RATE + 0.3 * self.rising * (rows / 10_000).clip(max=1)
        labels = (random.random(self.rows)[units] < rate).astype(int)
        right = [random.random(self.rows)[units] < RECALLS[labels]]
        recalls = RECALLS + self.late * np.array([-0.025, 0.1])
        for gain in self.gains:
            # An arm loses a share of the rows that control wins, and wins some of the others. Each arm that
            # is no more than 3 points off disagrees with control on about 4% of the rows.
            change = (recalls - RECALLS + gain)[labels]
            lost = np.maximum(0.02 - change / 2, np.maximum(-change, 0))
            flip = np.where(right[0], lost / RECALLS[labels], (lost + change) / (1 - RECALLS[labels]))
            right.append(right[0] ^ (random.random(self.rows)[units] < flip))
        return units, labels, np.where(np.stack(right, 1), labels[:, None], 1 - labels[:, None])


class Run(NamedTuple):
    actions: list[Action]
    labels: int  # that had been sent when it ended
    extra_errors: int  # the wrong answers that callers got, less those that control would have given

    def did(self, cause: str, arm: str | None = None) -> bool:
        return any(each.cause == cause and arm in (None, each.arm) for each in self.actions)

    @property
    def promoted(self) -> bool:
        return self.did("better") or self.did("no_worse")

    @property
    def called_a_winner(self) -> bool:
        return self.did("better") or self.did("worse")


def plan_for(mode: str, challengers: int = 1, **keys: Any) -> Plan:
    """`mode` may also be "queue". The margin is the default."""
    arms, first = ["control", *"bcd"[:challengers]], CANARY_STEPS[0][0]
    shares = {"split": [1 / len(arms)] * len(arms), "canary": [1 - first, first]}.get(mode)
    keys |= {"mode": "shadow", "labels": "queue"} if mode == "queue" else {"mode": mode}
    keys |= {"shares": shares, "stages": [shares] if shares else [], "classes": CLASSES, "centre": ACCURACY}
    plan = Plan(metric="accuracy", salt="", arms=arms, auto=True, margin=0, max_rows=10**7, **keys)
    return plan.model_copy(update={"margin": default_margin(plan, canary=mode == "canary")})


def simulate(plan: Plan, world: World, seed: int) -> Run:
    random = np.random.default_rng(seed)
    units, labels, answers = world.draw(random)
    draws, rows = random.random(world.rows)[units], np.arange(world.rows)
    records, feedback = plan.blank(world.rows), np.zeros(world.rows, FEEDBACK)
    records["key"] = feedback["key"] = random.integers(1, 2**64, world.rows, np.uint64)
    records["unit"] = records["key"][units] if world.busy else 0
    records["time"], feedback["value"] = START + rows, class_hashes(CLASSES)[labels]
    feedback["time"] = records["time"] + world.late * LATE * np.where(
        labels, random.random(world.rows) / 4, 1
    )
    if plan.mode == "shadow":
        records["answers"] = answers
    if plan.labels == "queue":
        records["chance"] = draw_chances(plan, records)
        feedback["time"][records["chance"] == 0] = np.inf

    def assign(part: slice) -> None:
        if plan.mode != "shadow":
            arms = np.searchsorted(plan.cumulative_shares, draws[part], side="right")
            arms[np.isin(arms, [plan.arms.index(arm) for arm in plan.retired])] = 0
            records["arm"][part], records["stage"][part] = arms, len(plan.stages) - 1
            records["answers"][part, 0] = answers[rows[part], arms]

    assign(slice(None))
    versions, end = {arm: number for number, arm in enumerate(plan.arms, 1)}, 0
    while end < world.rows:
        end = min(end + max(100, end // 20), world.rows)
        now = START + end - 1
        sent = feedback[:end].take((feedback["time"][:end] <= now).nonzero()[0])
        stored = StoredExperiment(1, "e", "e", plan.model_dump(), versions, START, None, None, None)
        report = make_report(
            stored, records[:end], SentFeedback([sent], [], 0), defaultdict(float), now, trusted_only=True
        )
        if action := on_report(plan, report, now):
            plan = plan_after(plan, action)
            if action.action in ("promote", "stop"):
                break
            assign(slice(end + LAG, None))
    wrong = answers[:end] != labels[:end, None]
    return Run(
        plan.actions, len(sent), int(wrong[rows[:end], records["arm"][:end]].sum() - wrong[:, 0].sum())
    )


def runs(plan: Plan, world: World, count: int) -> list[Run]:
    return [simulate(plan, world, seed) for seed in range(count)]


def estimated(plan: Plan, world: World) -> Need:
    """What the start of this experiment would say, given a large `data` from the same world."""
    _, labels, answers = world.draw(np.random.default_rng(0))
    empty = Result.empty(CLASSES, ())
    control, arm = (replace(empty, predictions=answers[:, column]) for column in (0, 1))
    found = estimate(plan, [("b", Sample(control, arm, labels))], None).arms["b"]
    need: Need = getattr(found, "queue" if plan.labels == "queue" else plan.mode)
    return need
