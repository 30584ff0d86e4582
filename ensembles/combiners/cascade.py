"""A cascade: each row goes from member to member until one is confident enough, and skips the rest."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from ensembles.combiners.cascade_fit import certified_stages, rows_needed
from ensembles.combiners.combiner import Combiner, CombinerOptions, Details, Weighing, require_member
from ensembles.combiners.fit_data import FitData
from ensembles.combiners.kernels import keep_unsure
from ensembles.combiners.panel import Panel, Roster
from ensembles.data.schema import Schema
from ensembles.data.table import Floats, Indices
from ensembles.errors import BuildError, quoted
from ensembles.flaws import require, require_shape, require_within
from ensembles.options import Name, Options, Probability
from ensembles.stored import stored


@stored("cascade")
@dataclass(frozen=True, eq=False)
class Cascade(Combiner):
    stages: Indices  # the index of each stage's member
    thresholds: tuple[float, ...]  # for all but the last stage; infinite where no row stops
    pool: bool  # whether a stage uses the mean of all members so far, rather than its own member alone

    def weigh(self, panel: Panel) -> Weighing:
        rows = np.arange(len(panel))
        exits = np.zeros(len(panel), dtype=np.intp)
        confidences = np.empty(len(panel))
        weights = np.zeros((len(panel), len(panel.values)))
        for stage, m in enumerate(self.stages.tolist()):
            panel.ask(m, rows)
            exits[rows] = stage
            if self.pool:
                weights[rows, m] = 1
            if stage < len(self.thresholds):
                rows = self._unsure(panel, stage, rows, confidences)
            if not len(rows):
                break
        if self.pool:
            return Weighing.by_row(weights, exits)
        last = np.arange(len(panel)), self.stages[exits]
        weights[last] = 1
        return Weighing(weights, weights, exits, panel.votes()[last].astype(np.intp, copy=False))

    def _unsure(self, panel: Panel, stage: int, rows: Indices, confidences: Floats) -> Indices:
        """The rows that go on to the next stage. It overwrites `rows`, and fills in their `confidences`."""
        threshold = self.thresholds[stage] if stage < len(self.thresholds) else 0.0
        pooled = self.stages[0 if self.pool else stage : stage + 1]
        return rows[: keep_unsure(panel.values, pooled, threshold, rows, confidences)]

    def full_vote(self) -> "Cascade":
        """The cascade in which no row stops early: the equal soft vote of all the stages."""
        return Cascade(self.stages, (math.inf,) * len(self.thresholds), pool=True)

    def _stages(self, names: Sequence[str]) -> list[dict[str, Any]]:
        thresholds = [t if math.isfinite(t) else None for t in self.thresholds]
        pairs = zip(self.stages.tolist(), [*thresholds, None], strict=True)
        return [{"member": names[m], "threshold": threshold} for m, threshold in pairs]

    def stage_names(self, names: Sequence[str]) -> list[str]:
        return [names[m] for m in self.stages.tolist()]

    def details(self, panel: Panel) -> list[Details]:
        """Each row's `path`: the stages that it went through, with its confidence at each."""
        paths: list[list[dict[str, Any]]] = [[] for _ in range(len(panel))]
        rows, confidences = np.arange(len(panel)), np.empty(len(panel))
        for stage, step in enumerate(self._stages(panel.roster.names)):
            reached = rows.tolist()
            rows = self._unsure(panel, stage, rows, confidences)
            for row, confidence in zip(reached, confidences[reached].tolist(), strict=True):
                paths[row].append(step | {"confidence": confidence})
            if not len(rows):
                break
        return [Details({"path": path}, f'the cascade stopped at "{path[-1]["member"]}"') for path in paths]

    def describe(self, names: Sequence[str], weighing: Weighing | None) -> dict[str, Any]:
        stages = self._stages(names)
        if weighing and weighing.exits is not None:
            shares = np.bincount(weighing.exits, minlength=len(stages)) / len(weighing.exits)
            stages = [
                stage | {"exit_share": share} for stage, share in zip(stages, shares.tolist(), strict=True)
            ]
        return {"stages": stages, "pool": self.pool}

    def audit(self, roster: Roster, schema: Schema) -> None:
        require(not roster.is_regression, "a cascade has no classes")
        require_shape(self.stages, (len(self.thresholds) + 1,), "a cascade's stages")
        require_within(self.stages, 0, len(roster), "a cascade's stages")
        require(len(np.unique(self.stages)) == len(self.stages), "a member is in two stages of a cascade")


class Stage(Options):
    member: Name
    threshold: Probability | None = None


class CascadeOptions(CombinerOptions):
    kind: Literal["cascade"]
    stages: Annotated[list[Stage], Field(min_length=1)] | None = None
    pool: bool | None = None
    max_disagreement: Annotated[float, Field(ge=1e-6, lt=1)] | None = None

    reads_labels: ClassVar[bool] = False

    @model_validator(mode="after")
    def _written_or_learned(self) -> Self:
        if (self.stages is None) == (self.max_disagreement is None):
            raise ValueError(
                "a cascade takes either `stages`, or `max_disagreement` to learn them. Give one."
            )
        if self.learns and self.pool is False:
            raise ValueError("a cascade with `max_disagreement` is always pooled. Leave `pool` out.")
        seen = set()
        for stage in self.stages or ():
            if stage.member in seen:
                raise ValueError(f"{quoted(stage.member)} is in two stages. Keep one of them.")
            if stage.threshold is None and self.stages and stage is not self.stages[-1]:
                raise ValueError(
                    f"the stage of {quoted(stage.member)} is not the last. Give it a `threshold`."
                )
            seen.add(stage.member)
        return self

    @property
    def learns(self) -> bool:
        return self.stages is None

    def without_member(self, name: str) -> dict[str, Any]:
        written = self.written()
        if self.stages:
            written["stages"] = [stage for stage in written["stages"] if stage["member"] != name]
            if written["stages"]:
                written["stages"][-1].pop("threshold", None)  # The last stage takes every row that is left.
        return written

    def check_names(self, names: Sequence[str]) -> None:
        for stage in self.stages or ():
            require_member(stage.member, names, "stages")

    def check(self, fit_data: FitData) -> None:
        roster = fit_data.roster
        fit_data.require_classes("A cascade", "They have no confidence to stop at. Use a gate with `top`.")
        staged = [roster.names.index(stage.member) for stage in self.stages or ()]
        roster.require_probabilities(staged or range(len(roster)), "a cascade")
        if self.max_disagreement and len(fit_data) < (needed := rows_needed(self.max_disagreement)):
            raise BuildError(
                f"`max_disagreement: {self.max_disagreement:g}` needs at least {needed:,} rows in `data` "
                f"(labels are not needed), and it has {len(fit_data):,}. Add rows, or allow more "
                "disagreement.",
                code="too_few_rows" if len(fit_data) else "needs_data",
            )

    def learn(self, fit_data: FitData) -> Cascade:
        if self.stages is None:
            assert self.max_disagreement
            return Cascade(*certified_stages(fit_data, self.max_disagreement), pool=True)
        members = np.array(
            [fit_data.roster.names.index(stage.member) for stage in self.stages], dtype=np.intp
        )
        return Cascade(members, tuple(stage.threshold or 0.0 for stage in self.stages[:-1]), bool(self.pool))
