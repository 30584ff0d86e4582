"""Decides between a member's readings from evidence: `expect` first, then the file, then `data`.

Where readings answer differently and nothing shows which is right, the member is refused, and the message
names the key that settles it.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from ensembles.errors import BuildError
from ensembles.members.evidence import Evidence
from ensembles.members.expect import Comparison
from ensembles.members.member import Member
from ensembles.members.messages import unusable
from ensembles.members.native import NativeMember
from ensembles.members.readings import BY_DEFAULT, Chosen, Question, Reading, Readings

MAX_TRIALS = 64  # in the search for readings that work. Each one opens and runs the model.
MAX_FAILURES = 8  # of those, in which the model does not run. These cost most, since they try many types.
_BETTER_ON_DATA = "it does clearly better on `data`"


class HasMember(Protocol):
    @property
    def member(self) -> NativeMember: ...


Made = TypeVar("Made", bound=HasMember)


@dataclass(frozen=True)
class Decided(Generic[Made]):
    made: Made
    chosen: tuple[Chosen, ...]
    depends_on_data: bool
    is_confirmed: bool  # whether `expect` shows that the member answers as the user's code does


def decide(
    make: Callable[[Readings], Made],
    keys: Mapping[str, Any],
    evidence: Evidence,
    answering: Callable[[Made], Member] = lambda made: made.member,
) -> Decided[Made]:
    """What `make` gives under the readings that the evidence supports. `keys` are the user's own.

    `answering` gives the member whose answers are in `expect`.
    """
    search = _Search(make, keys, evidence, answering)
    trial = search.first_that_works()
    whys: dict[str, str] = {}
    while question := next((q for q in trial.readings.asked.values() if q.subject not in whys), None):
        because = None if trial.readings.position(question.subject) else question.because
        trial, because = search.shown_by_rows(trial, question) or (trial, because)
        if because:
            better = search.better_on_data(trial, question) if question.is_doubtful else None
            trial, whys[question.subject] = (better, _BETTER_ON_DATA) if better else (trial, because)
        else:
            trial, whys[question.subject] = search.settle(trial, question)
    readings = trial.readings
    taken = {subject: readings.taken(subject) for subject in readings.asked}
    chosen = [
        *readings.noted.values(),
        *(Chosen(s, taken[s].words, whys[s], taken[s].value) for s in taken if whys[s] != BY_DEFAULT),
    ]
    if evidence.expect:
        why = f"all {len(evidence.expect.frame):,} rows were compared"
        chosen.append(Chosen("expect", "gives the answers in `expect`", why))
    assert trial.made
    depends_on_data = any(each.readings.used_data for each in search.trials.values())
    return Decided(trial.made, tuple(chosen), depends_on_data, trial.comparison.is_thorough)


@dataclass(frozen=True)
class _Trial(Generic[Made]):
    """One attempt at the member. `comparison` holds its error, if it failed or `expect` contradicts it."""

    readings: Readings
    made: Made | None
    comparison: Comparison

    @property
    def member(self) -> NativeMember:
        assert self.made
        return self.made.member

    @property
    def works(self) -> bool:
        return self.comparison.error is None

    def picks_with(self, subject: str, position: int) -> dict[str, int]:
        return {s: p for s, p in {**self.readings.picks, subject: position}.items() if p}


class _Search(Generic[Made]):
    def __init__(
        self,
        make: Callable[[Readings], Made],
        keys: Mapping[str, Any],
        evidence: Evidence,
        answering: Callable[[Made], Member],
    ) -> None:
        self._make, self._keys, self._evidence, self._answering = make, keys, evidence, answering
        self.trials: dict[frozenset[tuple[str, int]], _Trial[Made]] = {}

    def first_that_works(self) -> _Trial[Made]:
        """A best-first search, which changes one reading at a time in the trial that came closest."""
        first = self._trial({})
        waiting = [first]
        while waiting and not first.works:
            closest = min(waiting, key=lambda trial: trial.comparison.distance)
            waiting = [trial for trial in waiting if trial is not closest]
            for picks in self._neighbours(closest):
                if frozenset(picks.items()) not in self.trials and self._may_go_on():
                    if (trial := self._trial(picks)).works:
                        return trial
                    waiting.append(trial)
        if first.works:
            return first
        # The user knows the likeliest readings best, so their error is the clearest, if they ran at all.
        ran = (trial for trial in self.trials.values() if np.isfinite(trial.comparison.distance))
        error = next(ran, first).comparison.error
        assert error
        raise BuildError(error.message + self._unproven_way(first), code=error.code, row=error.row)

    def _may_go_on(self) -> bool:
        failures = sum(trial.made is None for trial in self.trials.values())
        return len(self.trials) < MAX_TRIALS and failures < MAX_FAILURES

    def _unproven_way(self, trial: _Trial[Made]) -> str:
        """Advice on a reading that runs where this trial fails, but that only the user can vouch for."""
        for subject, question in trial.readings.asked.items():
            for position, reading in enumerate(question.readings if question.because != BY_DEFAULT else ()):
                if not self._may_take(reading) and self._trial(trial.picks_with(subject, position)).works:
                    return f" {_advice(subject, reading)}"
        return ""

    def better_on_data(self, trial: _Trial[Made], question: Question) -> _Trial[Made] | None:
        """The trial with another answer to this question, if `data` shows that one to be clearly right."""
        trial.readings.used_data = True
        if self._evidence.labels is None:
            return None
        left = [each for each in self._answers_to(trial, question) if each.works]
        winner = self._evidence.clearly_right([each.member for each in left])
        if winner is None or left[winner] is trial:
            return None
        if not self._may_take(left[winner].readings.taken(question.subject)):
            raise self._undecided(question.subject, [each.readings.taken(question.subject) for each in left])
        return left[winner]

    def shown_by_rows(self, trial: _Trial[Made], question: Question) -> tuple[_Trial[Made], str] | None:
        """The trial that `Question.on_rows` asks for and its reason, unless `expect` contradicts it."""
        if not question.on_rows:
            return None
        trial.readings.used_data = True
        matrix = self._evidence.handed_to_model(trial.member)
        if matrix is None or not (shown := question.on_rows(matrix)):
            return None
        position = [reading.value for reading in question.readings].index(shown[0])
        other = self._trial(trial.picks_with(question.subject, position))
        return (other, shown[1]) if other.works else None

    def _answers_to(self, trial: _Trial[Made], question: Question) -> list[_Trial[Made]]:
        return [self._trial(trial.picks_with(question.subject, p)) for p in range(len(question.readings))]

    def settle(self, trial: _Trial[Made], question: Question) -> tuple[_Trial[Made], str]:
        """The trial with the right answer to this question, and the evidence for it."""
        evidence, subject = self._evidence, question.subject
        tried = self._answers_to(trial, question)
        left = [each for each in tried if each.works and subject in each.readings.asked]
        if len(left) == 1:
            ran = any(each.made for each in tried if not each.works)
            return trial, "`expect` shows it" if ran and evidence.expect else "the model fails otherwise"
        trial.readings.used_data = True
        left = [each for each in left if not evidence.refuses_data(each.member)] or left
        # Readings such as `exp` and `expm1` can both be within the tolerance, and yet one is far closer.
        closest = min(each.comparison.distance for each in left)
        left = [each for each in left if each.comparison.distance <= 10 * closest + 1e-3]
        distinct: list[_Trial[Made]] = []
        for each in left:
            if not any(evidence.answer_alike(other.member, each.member) for other in distinct):
                distinct.append(each)
        winner: int | None = 0
        why = "the other readings answer alike"
        if len(distinct) > 1:
            winner = evidence.clearly_right([each.member for each in distinct])
            why = _BETTER_ON_DATA
        elif len(left) == 1:
            why = "`expect` shows it" if evidence.expect else "the model fails on `data` otherwise"
        if winner is None or not self._may_take(distinct[winner].readings.taken(subject)):
            rivals = (
                distinct if len(distinct) > 1 else [each for each in tried if subject in each.readings.asked]
            )
            raise self._undecided(subject, [each.readings.taken(subject) for each in rivals])
        return distinct[winner], why

    def _may_take(self, reading: Reading[Any]) -> bool:
        return not reading.needs_expect or self._evidence.expect is not None

    def _neighbours(self, trial: _Trial[Made]) -> Iterator[dict[str, int]]:
        """Open questions come first, so that what the file shows is the last thing to be doubted."""
        for question in sorted(trial.readings.asked.values(), key=lambda each: each.because is not None):
            for position, reading in enumerate(question.readings):
                if self._may_take(reading):
                    yield trial.picks_with(question.subject, position)

    def _trial(self, picks: dict[str, int]) -> _Trial[Made]:
        if known := self.trials.get(frozenset(picks.items())):
            return known
        expect = self._evidence.expect
        readings, made = Readings(self._keys, picks, expect is not None), None
        try:
            made = self._make(readings)
            comparison = Comparison(0, None)
            if expect:
                comparison = expect.compare(self._answering(made), made.member.steps[-1])
        except BuildError as error:
            comparison = Comparison(np.inf, error)
        trial = self.trials[frozenset(picks.items())] = _Trial(readings, made, comparison)
        return trial

    def _undecided(self, subject: str, readings: list[Reading[Any]]) -> BuildError:
        ways = " ".join(_advice(subject, reading) for reading in readings)
        other = "Or give it `expect`, with the answers of your own code."
        if self._evidence.expect:
            other = "Or add rows to `expect`: those that it has fit either."
        problem = (
            f"can be read in {len(readings)} ways that answer differently, and nothing shows which is right."
        )
        return unusable(f"{problem} {ways} {other}", "missing_key")


def _advice(subject: str, reading: Reading[Any]) -> str:
    written = reading.value if isinstance(reading.value, str) else json.dumps(reading.value)
    return f"If it {reading.words}, add {reading.key or f'`{subject}: {written}`'}."
