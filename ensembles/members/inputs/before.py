"""The member key `before`: works out which columns each separately saved transformer applies to."""

from collections.abc import Sequence
from typing import Any

from ensembles.errors import listed
from ensembles.members.inputs.notebook_steps import Applied, Encoded
from ensembles.members.introspection import is_custom, is_vectoriser, names_of, steps_of, width_of
from ensembles.members.libraries import ADAPTERS, adapter_of
from ensembles.members.messages import unusable
from ensembles.members.readings import BY_DEFAULT, Reading, Readings

_MATRICES = [
    Reading(False, "takes the output of its transformers as it is"),
    Reading(True, "takes the output of its transformers as a dense matrix"),
]


class Dense:
    """`.toarray()`, which a notebook calls between a sparse encoder and a model that needs a dense matrix."""

    def transform(self, matrix: Any) -> Any:
        return matrix.toarray() if hasattr(matrix, "toarray") else matrix


def put_before(
    transformers: list[Any], steps: list[Any], columns: Sequence[str] | None, readings: Readings | None
) -> list[Any]:
    """`steps` with the transformers in front. `columns` names the inputs of a step fitted on a bare array.

    A member that was stored without `readings` must get the very steps that it was built with.
    """
    for position, transformer in reversed(list(enumerate(transformers))):
        wanted, width = names_of(steps[0]), width_of(steps[0])
        if isinstance(transformer, dict):
            transformer = _encoded(transformer, wanted or columns)
        first = steps_of(transformer)[0]
        takes = names_of(first)
        gives = _gives(transformer, takes)
        if readings and _passes_whole_frame(transformer, position, wanted or columns, readings):
            steps = [*steps_of(transformer), *steps]
        # If both sides name their columns, they are matched by name. Otherwise only the width can tell.
        elif gives is not None and ((wanted and takes) or len(gives) != width):
            steps = [_applied(transformer, takes, gives, steps[0], wanted or columns), *steps]
        elif wanted and gives:  # it was fitted on the next step's columns, as a bare array
            steps = [Applied(wanted, wanted, transformer, wanted, wanted, bare=False), *steps]
        else:  # its output is the next step's whole input
            is_last = position == len(transformers) - 1
            dense = readings and is_last and readings.choose("dense", _MATRICES, BY_DEFAULT)
            steps = [*steps_of(transformer), *([Dense()] if dense else []), *steps]
    return steps


def _passes_whole_frame(
    transformer: Any, position: int, wanted: Sequence[str] | None, readings: Readings
) -> bool:
    """Whether this is the user's own code, whose output, with its new columns and dtypes, all goes on."""
    own = steps_of(transformer)
    takes = names_of(own[0])
    if not takes or not any(map(is_custom, own)) or names_out(transformer):
        return False
    if not wanted or takes == list(wanted) or not set(takes) <= set(wanted):
        return True
    if len(takes) == len(wanted):  # The same columns in another order must be matched by name.
        return False
    # The next step takes more columns. Only running them shows whether this one makes those.
    kind = type(own[-1]).__name__
    ways = [
        Reading(True, f"gets all its columns from the {kind} in `before`"),
        Reading(False, f"passes only {listed(takes, 4)} through the {kind} in `before`"),
    ]
    return readings.choose(f"before.{position}", ways, BY_DEFAULT)


def _encoded(encoders: dict[str, Any], wanted: Sequence[str] | None) -> Encoded:
    """The encoders of the model's own columns. Such a dict often holds the target's encoder too."""
    columns = set(wanted or ())
    used = [name for name in encoders if any(each.recorded_spelling(name) in columns for each in ADAPTERS)]
    if not used:
        raise unusable(
            f"has encoders for {listed(encoders)} in `before`, and the model names none of these columns. "
            "List the model's own, in order, under `columns`.",
            "bad_member_key",
        )
    return Encoded(used, [encoders[name].classes_ for name in used])


def _gives(transformer: Any, takes: list[str] | None) -> list[str] | None:
    """The columns that a transformer makes, or None if its output can only be the next step's whole input."""
    first = steps_of(transformer)[0]
    if is_vectoriser(first) or type(first).__name__ == "DictVectorizer":
        return None
    return names_out(transformer) or takes


def names_out(transformer: Any) -> list[str] | None:
    try:
        return [str(name) for name in transformer.get_feature_names_out()]
    except (AttributeError, ValueError):
        return None


def _applied(step: Any, takes: list[str] | None, gives: list[str], then: Any, wanted: Any) -> Applied:
    """`step` applied to its own columns, for the next step `then`, which takes the columns `wanted`."""
    kind = type(steps_of(step)[-1]).__name__
    if not takes:
        raise unusable(
            f"has a {kind} in `before` that gives {len(gives)} columns where {width_of(then)} are taken, and "
            "was fitted on a bare array, so its columns are unknown. Fit it on the frame's columns.",
            "bad_member_key",
        )
    if not wanted:
        raise unusable(
            f"takes a bare array of {width_of(then)} columns, and the {kind} in `before` gives {len(gives)}. "
            "Name all the model's columns, in order, under `columns`.",
            "bad_member_key",
        )
    originals = {adapter_of(then).recorded_spelling(name): name for name in gives}
    names = [originals.get(name, name) for name in wanted]
    if set(gives).isdisjoint(names):
        raise unusable(
            f"has a {kind} in `before` that gives {listed(gives, 4)}, none of which the model takes. "
            "Check that the two files belong together.",
            "bad_member_key",
        )
    passed = [name for name in names if name in takes or name not in gives]
    return Applied(list(dict.fromkeys(passed + takes)), names, step, takes, gives, names_of(then) is None)
