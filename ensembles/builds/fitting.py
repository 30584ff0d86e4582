"""Learns a combiner and the steps after it, and gives each row of `data` an answer learned without it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ensembles.builds.promises import check_steps
from ensembles.combiners.combine import Combination, combine
from ensembles.combiners.combiner import Combiner, CombinerOptions
from ensembles.combiners.fit_data import FitData
from ensembles.data.table import Floats, Indices
from ensembles.decisions.achieved import achieved
from ensembles.decisions.learned import Decisions, learn_answers, learn_decisions
from ensembles.members.folds import Folded
from ensembles.members.outputs import Outputs
from ensembles.result import Result
from ensembles.stored_parts import find_parts

TURNS = 2  # in which a cascade and its calibration are each learned


@dataclass(frozen=True)
class Fitting:
    """Each part is learned when it is first asked for. `options` must have passed its `check`."""

    options: CombinerOptions
    fit_data: FitData

    @property
    def combiner(self) -> Combiner:
        return self._learned[0]

    @cached_property
    def decisions(self) -> Decisions | None:
        """Raises BuildError if the steps cannot keep their promise with this combiner and these rows."""
        check_steps(self.fit_data, self.combiner)
        decisions, shown = self._learn_decisions(slice(None), must_answer=True), self._learned[1]
        if decisions and decisions.intervals and self.fit_data.trained:
            widened = decisions.intervals.widened(self.before_steps, self._votes_of_means())
            decisions = replace(decisions, intervals=widened)
        return replace(decisions, calibration=shown.calibration) if decisions and shown else decisions

    @property
    def reads_labels(self) -> bool:
        """Whether the answers for the rows of `data` depend on their own labels."""
        return self._combiner_reads_labels or bool(self.fit_data.steps.learned)

    @property
    def flatters(self) -> bool:
        """Whether the answers that are served for the rows of `data` are better than those for new rows."""
        return self.reads_labels or bool(self.fit_data.trained)

    def combine(self, outputs: Outputs) -> Combination:
        """The answers for any rows, from the combiner and the steps that were learned on all of `data`."""
        return self._combine(self.combiner, self.decisions, outputs)

    @cached_property
    def out_of_fold(self) -> Result:
        """Each row's answer from a combiner and steps that were learned without that row's label."""
        if not self.decisions:
            return self.before_steps
        if not self.reads_labels:
            return self.combine(self.fit_data.outputs).result
        return self._by_fold([self._learn_decisions(seen, must_answer=False) for seen, _ in self._folds])

    @cached_property
    def before_steps(self) -> Result:
        """As `out_of_fold`, but the combiner's own answers. The steps learn from these."""
        if self._combiner_reads_labels:
            return self._by_fold([None] * len(self._folds))
        return self._combine(self.combiner, None, self.fit_data.outputs).result

    def achieved(self) -> dict[str, Any]:
        """What each learned step achieved out of fold."""
        steps = self.fit_data.steps
        if not (self.decisions and steps.learned):
            return {}
        return achieved(steps, self.decisions, self.before_steps, self.out_of_fold, self.fit_data.targets)

    @cached_property
    def _learned(self) -> tuple[Combiner, Decisions | None]:
        """The combiner, and the steps for whose answers it was learned, if it had to know them.

        A combiner that learns without labels, as a cascade does, learns to keep the answers as they are. But
        those depend on the calibration, which is fitted to that combiner. So the two are learned in turn, and
        the version keeps the calibration that the last combiner was shown.
        """
        fit_data, decisions = self.fit_data, None
        combiner = self.options.learn(fit_data)
        if self.options.learns and not self.options.reads_labels and fit_data.steps.calibrates:
            check_steps(fit_data, combiner)
            for _ in range(TURNS):
                combined = self._combine(combiner, None, fit_data.outputs).result
                decisions = learn_answers(fit_data.steps, combined, fit_data.truth)
                combiner = self.options.learn(replace(fit_data, decisions=decisions))
        return combiner, decisions

    @property
    def _combiner_reads_labels(self) -> bool:
        return self.options.learns and self.options.reads_labels

    @cached_property
    def _folds(self) -> list[tuple[Indices, Indices]]:
        return self.fit_data.folds()

    @cached_property
    def _fold_combiners(self) -> list[Combiner]:
        if not self._combiner_reads_labels:
            return [self.combiner] * len(self._folds)
        return [self.options.learn(self.fit_data[seen]) for seen, _ in self._folds]

    def _votes_of_means(self) -> Floats:
        """The votes for `data`, with the mean of a member's fold models in place of the one that was scored.

        Such means differ less than single models do, and so would be served narrower intervals.
        """
        is_mean = [any(True for _ in find_parts(member, Folded)) for member in self.fit_data.roster.members]
        return np.where(is_mean, self.fit_data.as_served.panel.votes(), self.before_steps.votes)

    def _by_fold(self, decisions: list[Decisions | None]) -> Result:
        results = [
            self._combine(combiner, own, self.fit_data.outputs[unseen]).result
            for combiner, own, (_, unseen) in zip(self._fold_combiners, decisions, self._folds, strict=True)
        ]
        return Result.concat(results)[np.concatenate([unseen for _, unseen in self._folds]).argsort()]

    def _combine(self, combiner: Combiner, decisions: Decisions | None, outputs: Outputs) -> Combination:
        return combine(self.fit_data.roster, combiner, self.fit_data.threshold, outputs, decisions)

    def _learn_decisions(self, rows: Indices | slice, *, must_answer: bool) -> Decisions | None:
        fit_data = self.fit_data
        if not fit_data.steps.learned:
            return Decisions(fit_data.steps.rescaling) if fit_data.steps.rescaling else None
        labels, targets = fit_data.truth[rows], fit_data.targets[rows]
        combined, folds = self.before_steps[rows], fit_data.fold_of(rows)
        return learn_decisions(fit_data.steps, combined, labels, targets, folds, must_answer=must_answer)
