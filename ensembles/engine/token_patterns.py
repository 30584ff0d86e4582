r"""Judges how far a stored token pattern can make `re` backtrack, since `re` has no time limit.

A repeat or an alternation is *ambiguous* if the next character does not always settle which way to go. One
inside a repeat, as in `(\w+)+`, can take exponential time, and each open-ended one in a row, as in
`\w*\w*\w*`, multiplies the time by the text's length. Sets of characters are compared on a sample: Latin-1,
one character of each class beyond it, and those that the pattern names.
"""

import re
from re import _compiler, _parser  # type: ignore[attr-defined]
from typing import Any

from ensembles.engine.bounds import Budget
from ensembles.errors import quoted
from ensembles.flaws import Flaw, require

MAX_LENGTH = 1000
MAX_PATTERNS = 32  # in one file, since compiling one can take far longer than reading it
OPEN_ENDED = 100  # the ways that are counted for a repeat with no small limit
MAX_WAYS = 50 * OPEN_ENDED**2  # which allows two ambiguous open-ended repeats, as in `\S+@\S+\.\S+`

_SAMPLE = "".join(map(chr, range(256))) + "\u0660\u2003\u4e00\u2603"
_RANGE = re.compile(r"RANGE, \((\d+), (\d+)\)")
_END = frozenset([""])
_CHARACTERS = ("LITERAL", "NOT_LITERAL", "ANY", "IN")
_REPEATS = ("MAX_REPEAT", "MIN_REPEAT", "POSSESSIVE_REPEAT")


def audit_pattern(pattern: str, budget: Budget) -> None:
    require(len(pattern) <= MAX_LENGTH, f"a token pattern is longer than {MAX_LENGTH:,} characters")
    if pattern not in budget.patterns:
        budget.patterns.add(pattern)
        flaw = f"it has more than {MAX_PATTERNS} different token patterns"
        require(len(budget.patterns) <= MAX_PATTERNS, flaw)
        _judge(pattern, budget)


def _judge(pattern: str, budget: Budget) -> None:
    try:
        parsed = _parser.parse(pattern)
        # Compiling a range of characters visits each of them, up to the end of Unicode's first plane.
        for low, high in _RANGE.findall(repr(parsed)):
            budget.spend(min(int(high) - int(low), 1 << 16))
        groups = re.compile(pattern).groups
    except (re.error, OverflowError):
        raise Flaw(f"the token pattern {quoted(pattern)} is not a regular expression") from None
    require(groups <= 1, f"the token pattern {quoted(pattern)} has more than one group")
    ways = _Pattern(parsed).ways(parsed, _END)
    require(ways <= MAX_WAYS, f"the token pattern {quoted(pattern)} could take very long on some texts")


class _Pattern:
    def __init__(self, parsed: Any) -> None:
        self._state = parsed.state
        # Every code point that the pattern names is among the numbers of its parsed form.
        named = {int(number) + step for number in re.findall(r"\d+", repr(parsed)) for step in (-1, 0, 1)}
        self._sample = _SAMPLE + "".join(chr(point) for point in named if 255 < point < 0x110000)
        self._matches: dict[str, frozenset[str]] = {}

    def ways(self, items: Any, following: frozenset[str]) -> float:
        """The most ways in which `items` can be tried at one place. `following` is what may come next."""
        total = 1.0
        for item in reversed(items):
            total *= self._ways_of(item[0].name, item[1], following)
            following = self._first([item], following)
        return total

    def _ways_of(self, kind: str, value: Any, following: frozenset[str]) -> float:
        if kind in _CHARACTERS or kind in ("AT", "FAILURE"):
            return 1
        if kind == "BRANCH":
            firsts = [self._first(branch, following) for branch in value[1]]
            ways = [self.ways(branch, following) for branch in value[1]]
            return max(ways) if sum(map(len, firsts)) == len(frozenset().union(*firsts)) else sum(ways)
        if kind in _REPEATS:
            least, most, body = value
            first = self._first(body, following)
            inner = self.ways(body, first | following if most > 1 else following)
            if most > 1 and (inner > 1 or not body.getwidth()[0]):
                return float("inf")
            return inner * (min(most - least + 1, OPEN_ENDED) if first & following else 1)
        if kind in ("ASSERT", "ASSERT_NOT"):
            return self.ways(value[1], _END) * (OPEN_ENDED if value[1].getwidth()[1] > OPEN_ENDED else 1)
        if kind == "SUBPATTERN" and not (value[1] or value[2]):
            return self.ways(value[3], following)
        raise Flaw("a token pattern has a back-reference, an atomic group or a group with its own flags")

    def _first(self, items: Any, following: frozenset[str]) -> frozenset[str]:
        """The characters with which `items`, and then `following`, can begin."""
        found: frozenset[str] = frozenset()
        for operation, value in items:
            kind, own = operation.name, _END
            if kind in _CHARACTERS:
                own = self._matched(operation, value)
            elif kind == "BRANCH":
                own = frozenset().union(*(self._first(branch, _END) for branch in value[1]))
            elif kind in _REPEATS:
                own = self._first(value[2], _END) | (frozenset() if value[0] else _END)
            elif kind == "SUBPATTERN":
                own = self._first(value[3], _END)
            found |= own - _END
            if not own >= _END:
                return found
        return found | following

    def _matched(self, operation: Any, value: Any) -> frozenset[str]:
        if (key := f"{operation} {value}") not in self._matches:
            alone = _compiler.compile(_parser.SubPattern(self._state, [(operation, value)]))
            self._matches[key] = frozenset(found[0] for found in alone.finditer(self._sample))
        return self._matches[key]
