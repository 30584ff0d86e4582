"""Splits an ensemble's answer into parts, and chooses the method for each.

Shapley values are linear, so a weighted mean is explained member by member. Any other answer is one part.
Choices go by estimated costs and never by timings or by the size of a batch, so that values repeat.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ensembles.combiners.combine import Combination
from ensembles.combiners.combiner import Combiner
from ensembles.combiners.panel import Roster
from ensembles.data.table import Floats, Indices, Table
from ensembles.engine.steps.trees import Trees
from ensembles.errors import InputError, MemberError
from ensembles.explain.parts import Answer, Enumerated, Part, Sampled, Scoring, Structural
from ensembles.explain.stripes import Forest, Stripes
from ensembles.explain.terms import Term, inputs_of, term_of
from ensembles.explain.walks import MOST_STEPS, Walks
from ensembles.members.folds import Folded
from ensembles.members.outputs import Outputs

EXACT_ROWS = 1 << 15  # Any answer's values are exact if that takes at most this many synthetic rows.
SAMPLED_ROWS = 1 << 13  # Otherwise they are estimated from about this many, or half if members must be run.
MOST_PAIRS = 256  # of walks; a narrow table would get more, though its error is already the smallest
LARGE_FOREST = 1 << 16  # nodes; exact values take a few milliseconds for each row from here on
FOLLOWED_CELLS = 1 << 22  # the most changes of margins to hold for one row
FOLLOWING_COST = 20_000.0  # nanoseconds for each margin that follows the walks, beside its work


@dataclass(frozen=True, eq=False)
class Mean:
    """Some members' part of a weighted mean, as an `Answer`. It may have a name more than once."""

    roster: Roster
    weights: Floats

    def __call__(self, outputs: Outputs) -> Floats:
        roster, total = self.roster, np.zeros((len(outputs.table), self.roster.width))
        for m, (member, place) in enumerate(zip(roster.members, roster.places, strict=True)):
            try:
                values, votes = outputs.of(member)
            except (InputError, MemberError) as error:
                error.member = roster.names[m]
                raise
            values = values if place is None else roster.aligned(values, votes, place)[0]
            if len(roster) == self.weights[m] == 1:
                return values
            total += self.weights[m] * values
        return total

    def of(self, positions: Sequence[int]) -> "Mean":
        names, members = self.roster.names, self.roster.members
        roster = Roster(
            tuple(names[m] for m in positions), tuple(members[m] for m in positions), self.roster.classes
        )
        return Mean(roster, self.weights[list(positions)])

    def unfolded(self) -> "Mean":
        """The same mean without the members that have no weight, and with fold models as members."""
        found = []
        for name, member, weight in zip(self.roster.names, self.roster.members, self.weights, strict=True):
            is_mean = isinstance(member, Folded) and member.gives in ("probabilities", "numbers")
            models = member.models if isinstance(member, Folded) and is_mean else (member,)
            found += [(name, model, weight / len(models)) for model in models if weight]
        names, members, weights = zip(*found, strict=True)
        return Mean(Roster(names, members, self.roster.classes), np.array(weights))

    def outputs(self, m: int) -> Indices:
        """For each class, the column of member m's output that holds it, or -1."""
        place = self.roster.places[m]
        if place is None:
            return np.arange(self.roster.width)
        outputs = np.full(self.roster.width, -1)
        outputs[place] = np.arange(len(place))
        return outputs


@dataclass(frozen=True, eq=False)
class Planner:
    background: Table
    pairs: int | None  # of walks from each background row, in place of the usual number

    def parts(self, answer: Answer, combiner: Combiner, found: Combination, *, adjusts: bool) -> list[Part]:
        """`found` is the combination for at least two rows. `adjusts` says if a step follows the combiner."""
        roster, weights = found.panel.roster, found.weighing.weights
        fixed = len(weights) == 1 and not combiner.reads_inputs
        if fixed and combiner.additive and not (combiner.counts_votes or adjusts):
            return self._of_mean(Mean(roster, weights[0] / weights[0].sum()).unfolded())
        width = len(roster) * roster.width
        if not (fixed or combiner.stage_names(roster.names)):  # A gate or a stack may read any input.
            everything = frozenset(range(len(self.background.schema)))
            return self._of_any(answer, [Term(member, everything) for member in roster.members], width)
        asked = [
            member for m, member in enumerate(roster.members) if not fixed or found.panel.ran[..., m].any()
        ]
        terms = [term_of(member, self.background[:1]) for member in {m.key: m for m in asked}.values()]
        # A margin is summed in another order along a walk, and its last bits could turn a vote or a cascade.
        if not fixed or combiner.counts_votes:
            terms = [Term(term.member, term.inputs) for term in terms]
        return self._of_any(answer, terms, width)

    def _of_mean(self, mean: Mean) -> list[Part]:
        terms = [term_of(member, self.background[:1]) for member in mean.roster.members]
        exact = {
            m: term.margin
            for m, term in enumerate(terms)
            if term.margin and term.margin.is_output and term.member.gives != "scores"
        }
        rest = [m for m, term in enumerate(terms) if m not in exact and term.inputs]
        striped: dict[int, Forest] = {}
        starts = len(self.background)
        if self._can_enumerate(inputs_of([terms[m] for m in rest])):
            # With very few inputs, running large trees on every coalition beats following their paths.
            if self._can_enumerate(players := inputs_of(terms)):
                rows = starts << len(players)
                rest += [
                    m for m, margin in exact.items() if rows * margin.member.cost < 10 * margin.visits(starts)
                ]
        elif self.pairs is None:  # The values are estimates anyway, so a large forest's need not be exact.
            large = [m for m, margin in exact.items() if margin.visits(starts) > LARGE_FOREST]
            striped = {
                m: forest for m in large if (forest := Forest.of(exact[m], mean.weights[m], mean.outputs(m)))
            }
        groups: dict[Hashable, list[int]] = defaultdict(list)
        for m in sorted(exact.keys() - {*rest, *striped}):
            step = exact[m].step
            shape = (step.values.shape[1], len(step.base)) if isinstance(step, Trees) else step.codes
            groups[exact[m].before_key, type(step), shape, exact[m].member.classes].append(m)
        parts: list[Part] = [
            Structural(
                [exact[m] for m in group],
                mean.weights[group].tolist(),
                mean.outputs(group[0]),
                self.background,
            )
            for group in groups.values()
        ]
        stripes = Stripes(list(striped.values()), starts) if striped else None
        others = [terms[m] for m in rest] + [Term(terms[m].member, terms[m].inputs) for m in striped]
        return parts + self._of_any(mean.of(rest), others, len(rest) * mean.roster.width, stripes)

    def _of_any(
        self, answer: Answer, terms: list[Term], width: int, stripes: Stripes | None = None
    ) -> list[Part]:
        if not (players := inputs_of(terms)):
            return []
        background, ordered = self.background, np.array(sorted(players), np.intp)
        inputs, starts = len(background.schema), len(background)
        differing = self._differing[ordered]
        if self._can_enumerate(players):
            rows, cells = starts * (1 + differing).prod(), starts << len(players)
            scoring = self._scoring(answer, terms, width, rows, cells, 20 + starts / 2)
            return [Enumerated(scoring, background, ordered)]
        rows = SAMPLED_ROWS if all(term.margin for term in terms) else SAMPLED_ROWS // 2
        pairs = self.pairs or max(1, min(rows // (2 * inputs), MOST_PAIRS) // starts)
        walks = Walks.seeded(ordered, inputs, starts, pairs)
        visit = 10 + len(walks) / 10 if walks.joiners.shape[1] <= MOST_STEPS else np.inf
        scoring = self._scoring(answer, terms, width, len(walks) * differing.sum(), walks.joiners.size, visit)
        return [Sampled(scoring, background, walks, stripes)]

    def _scoring(
        self, answer: Answer, terms: list[Term], width: int, rows: float, cells: int, visit: float
    ) -> Scoring:
        """Follow each margin from its structure, unless running it is quicker, as it is for deep trees.

        Running takes `rows` synthetic rows. Following takes `cells` for each output, and `visit` nanoseconds
        for each node that is reached.
        """
        cost, held, followed = 0.0, 0, {}
        for term in terms:
            quickest = rows * (term.member.cost + len(self.background.schema))
            if margin := term.margin:
                own = cells * margin.width
                following = FOLLOWING_COST + 3 * own + margin.visits(len(self.background)) * visit
                if following < quickest and held + own <= FOLLOWED_CELLS:
                    followed[term.member.key], quickest, held = margin, following, held + own
            cost += quickest
        run = [term for term in terms if term.member.key not in followed]
        return Scoring(answer, list(followed.values()), inputs_of(run) if run else None, width, cost)

    def _can_enumerate(self, players: frozenset[int]) -> bool:
        starts, inputs = len(self.background), len(self.background.schema)
        return starts << inputs <= EXACT_ROWS or starts << len(players) <= SAMPLED_ROWS // 2

    @cached_property
    def _differing(self) -> Floats:
        """For each input, the chance that two rows differ in it."""
        bits = self.background.values.view(np.int64)
        return (bits[1:] != bits[:-1]).mean(axis=0) if len(bits) > 1 else np.ones(bits.shape[1])
