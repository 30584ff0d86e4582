"""Reads from a model which of its number columns were float32 or float16 in training.

pandas writes such a column to CSV in few digits, as 0.37, which reads back as another float64. Trees cut at
training values or halfway between them, so that value may change sides. But the numbers that a model kept
from training, its *landmarks*, show the width: `replay` traces them to the inputs, and `likelihood` weighs
them.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ensembles.data.schema import Input
from ensembles.data.table import Floats, Table
from ensembles.errors import listed, quoted
from ensembles.members.behaviour import Behaviour, all_float32, behaviour_on, with_dtypes
from ensembles.members.inputs.column_types import recorded_type
from ensembles.members.inputs.converter import InputConverter
from ensembles.members.inputs.dtypes import Dtype
from ensembles.members.inputs.infer import ColumnHints
from ensembles.members.introspection import is_custom, parts
from ensembles.members.libraries import adapter_of
from ensembles.members.libraries.adapter import types_key
from ensembles.members.messages import unusable
from ensembles.members.native import NativeMember
from ensembles.members.readings import BY_DEFAULT, Reading
from ensembles.members.smoke_checks import real_rows
from ensembles.members.widths.likelihood import Likelihood, rounded
from ensembles.members.widths.replay import Replay, Traced, steps_on_float32

# The evidence for a narrow column, in bits beyond the logarithm of the number of columns, since more columns
# give chance more tries.
CLEAR_BITS, DOUBTFUL_BITS = 5, 1
AGREED_BITS = 4  # are enough for a column if the others have much evidence, and none to the contrary
FLOAT16_BITS = 14  # more for float16, which is rarer and rounds far more
FITTED_BITS = 24  # for a step that keeps narrow arrays. The user's code may have cast only in front of it.
MAX_UNCLEAR = 8  # columns whose width `expect` is asked about

Widths = dict[int, str]  # by the position of the input


def with_widths(member: NativeMember, hints: ColumnHints) -> NativeMember:
    """The member with the widths that its landmarks show. `types` and `dtype` are never overruled.

    A learner takes those of the whole model, which has more landmarks.
    """
    is_open = hints.dtype == "float64" and not hints.readings.given("dtype")
    if not is_open or member.feed.form not in ("frame", "array"):
        return member
    with np.errstate(all="ignore"):
        if member.feed.dtype == "float32":
            return _retyped(_weighed(_each_float32(member), hints), {})
        return _weighed(_with_categories_rounded(member, hints), hints)


def _weighed(member: NativeMember, hints: ColumnHints) -> NativeMember:
    inputs = _open(member, hints)
    if hints.parent_feed:
        return _as_in(hints.parent_feed, member, inputs)
    return _Weighing(member, inputs, hints).decided() if inputs else member


def may_scale_in_float32(member: NativeMember, rows: Table) -> bool:
    """Whether all the columns of some StandardScaler hold float32 values."""
    narrow = member.feed.float32_inputs
    if not narrow:
        return False
    dtypes = tuple(Dtype("float32") if j in narrow else each for j, each in enumerate(member.feed.each_dtype))
    member = member.with_steps(member.steps, feed=replace(member.feed, dtypes=dtypes))
    return any(type(step).__name__ == "StandardScaler" for step in steps_on_float32(member, rows[:1]))


def _as_in(whole: InputConverter, member: NativeMember, inputs: list[int]) -> NativeMember:
    theirs = dict(zip(whole.names, whole.each_dtype, strict=True))
    dtypes = {j: theirs[name] for j in inputs if (name := member.schema.names[j]) in theirs}
    member = _retyped(member, {j: each for j, each in dtypes.items() if not each or each.family == "float"})
    return all_float32(member) if whole.dtype == "float32" else member


def _with_categories_rounded(member: NativeMember, hints: ColumnHints) -> NativeMember:
    """An encoder lists its numbers, and knows 0.10000000149 where CSV has 0.1."""
    dtypes: dict[int, Dtype | None] = {}
    for j, (column, dtype) in enumerate(zip(member.schema.inputs, member.feed.each_dtype, strict=True)):
        is_plain = column.kind == "number" and member.feed.holdings[j] == "plain" and not dtype
        if is_plain and column.categories and hints.readings.given_type(column.name) != "float64":
            known = np.array(column.categories, dtype=np.float64)
            spelled = known.astype(np.float32).astype(str).astype(np.float64)
            if (rounded(known, "float32") == known).all() and ((spelled != known) & (known % 1 != 0)).any():
                dtypes[j] = Dtype("float64", rounded="float32")
                words = f"was fed {quoted(column.name)} as float32"
                hints.readings.note(f"types.{column.name}", words, "an encoder has such categories")
    return _retyped(member, dtypes) if dtypes else member


def _open(member: NativeMember, hints: ColumnHints) -> list[int]:
    """The inputs that are passed as floats, and whose width the user has not stated."""
    found = []
    for j, (column, dtype) in enumerate(zip(member.schema.inputs, member.feed.each_dtype, strict=True)):
        is_float = dtype.categories is None and (dtype.family == "float" or dtype.widens) if dtype else None
        if is_float or (is_float is None and column.kind == "number"):
            is_plain = member.feed.holdings[j] == "plain" and not column.categories
            if is_plain and hints.readings.given_type(column.name) in (None, "float", "int"):
                found.append(j)
    return found


class _Weighing:
    def __init__(self, member: NativeMember, inputs: list[int], hints: ColumnHints) -> None:
        self.member, self.inputs, self.hints, self.names = member, inputs, hints, member.schema.names
        self.wide = _retyped(member, dict.fromkeys(inputs))
        self.replay = Replay(self.wide, self._row(), inputs)
        self.likelihood = self.replay.traced and Likelihood(self.replay.traced, len(self.names))

    def decided(self) -> NativeMember:
        odds, widths = self._odds()
        chance = np.log2(len(self.inputs))
        agree = odds.min() > -1 and odds.sum() >= 3 * CLEAR_BITS + chance
        clear = AGREED_BITS if agree else CLEAR_BITS + chance
        shown = {j: widths[j] for j in self.inputs if odds[j] >= clear}
        shown |= {
            j: "float64" for j in self.inputs if odds[j] <= -3 * CLEAR_BITS and self._is_narrow_in_data(j)
        }
        unclear = [j for j in self.inputs if j not in shown and odds[j] > -CLEAR_BITS]
        member = self._as_shown(shown, unclear)
        unclear = [j for j in unclear if not recorded_type(self.names[j], self.hints)]
        for j in sorted(unclear, key=lambda j: -odds[j])[:MAX_UNCLEAR]:
            if odds[j] >= DOUBTFUL_BITS + chance:
                self._require_evidence(member, j, widths[j])
            member = self._as_expected(member, j, widths[j] if odds[j] > 0 else "float32")
        return member

    def _row(self) -> Table:
        """A row that the steps are likely to take, with typical values in the traced inputs."""
        frame = self.hints.rows
        row = real_rows(self.member.schema, None if frame is None else frame[:1]) or self.member.example
        values = row.values.copy()
        # A third is a value that no narrow float holds, so a cast on the way shows.
        examples = (self.member.schema.inputs[j].example for j in self.inputs)
        values[0, self.inputs] = [(1 if isinstance(e, str) else e or 1) * (1 + 1 / 300) for e in examples]
        return Table(self.wide.schema, values, row.words)

    def _bits(self, member: NativeMember, width: str) -> Floats:
        def features(traced: Traced, values: Floats) -> Floats:
            return self.replay.features(member, traced, rounded(values, width))

        return self.likelihood.bits(width, features) if self.likelihood else np.zeros(len(self.names))

    def _odds(self) -> tuple[Floats, list[str]]:
        """For each input, the likelier narrow width, and the bits of evidence for it against float64."""
        double, single, half = (self._bits(self.wide, width) for width in ("float64", "float32", "float16"))
        for member in self._computing_in_float32():
            single = np.maximum(single, self._bits(member, "float32"))
        for j, width in self.replay.fitted.items():
            (half if width == "float16" else single)[j] += FITTED_BITS
        half -= FLOAT16_BITS
        # Whatever float16 explains, float32 explains in part, so it must beat both.
        is_half = half >= np.maximum(single, double) + CLEAR_BITS
        widths = ["float16" if each else "float32" for each in is_half]
        return np.where(is_half, half, single) - double, widths

    def _computing_in_float32(self) -> Iterator[NativeMember]:
        """A library's step does so if all its columns are float32, and a function for each one that is."""
        *before, model = self.member.steps
        if before or adapter_of(model).inner_models(model) is not None or is_custom(model):
            yield all_float32(self.wide)
        if any(is_custom(part) or type(part).__name__ == "FunctionTransformer" for part in parts(before)):
            for half in filter(None, (self.inputs[::2], self.inputs[1::2])):
                yield _retyped(self.wide, dict.fromkeys(half, Dtype("float32")))

    def _is_narrow_in_data(self, j: int) -> bool:
        """Whether the column is narrow only because `data` records that, which the file outranks."""
        dtype, recorded = self.member.feed.each_dtype[j], recorded_type(self.names[j], self.hints)
        in_data = recorded_type(self.names[j], replace(self.hints, rows=None)) is None
        return bool(dtype and dtype.name.lower() in ("float16", "float32") and recorded and in_data)

    def _as_shown(self, shown: Widths, unclear: list[int]) -> NativeMember:
        """The member with these widths, unless `expect` contradicts them."""
        member, present = self.member, self.member.feed.each_dtype
        if not shown:
            return member
        # A recorded dtype of that width says more, such as that it is nullable.
        dtypes: dict[int, Dtype | None] = {
            j: dtype if (dtype := present[j]) and dtype.name.lower() == width else Dtype(width)
            for j, width in shown.items()
        }
        ways = [dtypes]
        if narrow := {j: width for j, width in shown.items() if width != "float64"}:
            # Steps compute in float32 only if all their columns have it, integers too. And the user's code
            # may have widened a narrow column before it handed it on.
            ways.append(dict.fromkeys(unclear, Dtype("float32")) | dtypes)
            ways.append(dtypes | {j: Dtype("float64", rounded=width) for j, width in narrow.items()})
        members = [_retyped(member, each) for each in ways]
        if narrow and any(self._computing_in_float32()):
            floats = {j: dtype for j in self.inputs if (dtype := present[j]) and not dtype.widens}
            scores = [
                sum(self._bits(tried, width)[list(narrow)].sum() for width in set(narrow.values()))
                for tried in (_retyped(self.wide, {**floats, **each}) for each in ways)
            ]
            members = [members[i] for i in np.argsort(np.less(scores, max(scores) - 2), kind="stable")]
        words = " and ".join(
            f"{listed([self.names[j] for j in shown if shown[j] == width])} as {width}"
            for width in sorted(set(shown.values()))
        )
        ways_read = [Reading(position, f"was fed {words}") for position in range(len(members))]
        ways_read.append(Reading(len(members), "was fed other widths than in training", needs_expect=True))
        because = "the numbers that it keeps from training show it"
        chosen = [*members, member][self.hints.readings.choose("widths", ways_read, because)]
        if chosen is not member and len(narrow) < len(shown):
            self.hints.readings.noted.pop("types", None)
        return chosen

    def _require_evidence(self, member: NativeMember, j: int, width: str) -> None:
        """Refuse a column that may have been narrow, if that matters and `expect` does not settle it."""
        if not self.likelihood or j not in self.likelihood.on_grid():
            return
        if (expected := self.hints.expected) is not None:
            wide, narrow = (behaviour_on(m, expected) for m in (member, _retyped(member, {j: Dtype(width)})))
            if isinstance(wide, Behaviour) and not wide.answers_like(narrow):
                return
        name = self.names[j]
        raise unusable(
            f"may have been fed {quoted(name)} as {width}, which may move its values across a "
            f"threshold. If it was, add {types_key([name], width)}, and otherwise "
            f"{types_key([name], 'float64')}. Or give `data` or `expect` as Parquet.",
            "missing_key",
        )

    def _as_expected(self, member: NativeMember, j: int, width: str) -> NativeMember:
        """The member with this width, if only that gives the answers in `expect`."""
        readings, name = self.hints.readings, self.names[j]
        cells = ColumnHints(rows=self.hints.expected).peek(name)
        if cells is None or cells.dtype.kind != "f":
            return member
        ways = [Reading(each, f"was fed {quoted(name)} as {each}") for each in ("float64", width)]
        chosen = readings.choose(f"widths.{name}", ways, BY_DEFAULT)
        # Readings are tried in the order of asking, and one narrow column is a smaller change than all.
        if "dtype" in readings.asked:
            readings.asked["dtype"] = readings.asked.pop("dtype")
        return member if chosen == "float64" else _retyped(member, {j: Dtype(width)})


def _retyped(member: NativeMember, dtypes: dict[int, Dtype | None]) -> NativeMember:
    """The member with these inputs as numbers of these dtypes, where None stands for the converter's own."""
    columns = member.schema.inputs
    inputs = {
        j: Input(columns[j].name, typical=columns[j].typical) for j in dtypes if columns[j].kind == "any"
    }
    member = with_dtypes(member, {}, inputs) if inputs else member
    each = [dtypes.get(j, dtype) for j, dtype in enumerate(member.feed.each_dtype)]
    numbers = [j for j, column in enumerate(member.schema.inputs) if column.kind in ("number", "any")]
    # One dtype for all numbers is faster to convert.
    if numbers and all(each[j] == Dtype("float32") for j in numbers):
        return all_float32(_retyped(member, dict.fromkeys(numbers)))
    return member.with_steps(member.steps, feed=replace(member.feed, dtypes=tuple(each) if any(each) else ()))


def _each_float32(member: NativeMember) -> NativeMember:
    """The member with float32 as each number's own dtype, so that the file can outrank `data` on any."""
    columns = zip(member.schema.inputs, member.feed.each_dtype, strict=True)
    dtypes = tuple(dtype or (Dtype("float32") if each.kind == "number" else None) for each, dtype in columns)
    return member.with_steps(member.steps, feed=replace(member.feed, dtype="float64", dtypes=dtypes))
