"""Pydantic's validation errors as sentences that name the key, the rule, the value received and the fix.

Definitions, settings and requests all get their wording here. A validator that raises ValueError supplies
its own sentence, which follows "In `key`, ". Further arguments of that error name the key inside the value.
This module imports nothing that is slow to load, because every command reads settings.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel, ValidationError

from ensembles.errors import nearest, quoted

Place = tuple[str | int, ...]  # the keys and list positions that lead to a value
Problem = Mapping[str, Any]  # one item of `ValidationError.errors()`
JsonSchema = dict[str, Any]

MAX_PROBLEMS = 5


def describe_invalid(error: ValidationError, written: Any, model: type[BaseModel]) -> tuple[Place, str]:
    """The first problem with `written`, and its place, from which a file's reader finds the line."""
    return _describe(_unknown_keys_first(error.errors())[0], written, model)


def describe_problems(problems: Sequence[Problem], written: Any, model: type[BaseModel] | None = None) -> str:
    """The first few problems with `written`. With its `model`, a misspelt key gets a suggestion."""
    first = _unknown_keys_first(problems)[:MAX_PROBLEMS]
    return " ".join(dict.fromkeys(_describe(problem, written, model)[1] for problem in first))


def _unknown_keys_first(problems: Sequence[Problem]) -> list[Problem]:
    """A misspelt key also leaves the right one absent, and it is the misspelling that the user must find."""
    return sorted(problems, key=lambda problem: problem["type"] != "extra_forbidden")


def _describe(problem: Problem, written: Any, model: type[BaseModel] | None) -> tuple[Place, str]:
    steps, context, received = problem["loc"], problem.get("ctx", {}), problem["input"]
    place = _written_place(steps, written)
    match problem["type"]:
        case "extra_forbidden":
            return place, _at(place[:-1], _unknown_key(steps, model))
        case "missing" if isinstance(steps[-1], int):
            return place, _at(place, f"item {steps[-1] + 1} is absent. Add it.")
        case "missing":
            return place, _at(place, f"`{steps[-1]}` is absent. Add it.")
        case "value_error":
            sentence, *inner = context["error"].args
            place = (*place, *inner)
            return place, _at(place, sentence if sentence.endswith((".", "?")) else f"{sentence}.")
        case "too_long" | "too_short":
            bound = f"at most {context['max_length']:,}" if "max_length" in context else "at least one"
            return place, _at(place, f"it must have {bound} in it, and has {len(received):,}.")
        case "union_tag_invalid":
            place, received = _written_place((*steps, "kind"), written), context["tag"]
    shown = "empty" if received is None else quoted(received)
    return place, _at(place, f"it must {_rule(problem)}, not {shown}.")


def _rule(problem: Problem) -> str:
    """The words that follow "it must"."""
    context = problem.get("ctx", {})
    match problem["type"]:
        case "union_tag_invalid":
            rule = f"be one of {context['expected_tags']}"
        case "literal_error":
            rule = f"be {context['expected']}"
        case "string_pattern_mismatch":
            rule = f"match the pattern `{context['pattern']}`"
        case "model_type" | "dict_type" | "model_attributes_type":
            rule = "be a mapping of keys to values"
        case "tuple_type":
            rule = "be a list"
        case "byte_size" | "byte_size_unit":
            rule = "be a size such as `64MiB`"
        case _ if "should " in problem["msg"]:  # "Input should be a valid integer, unable to parse…"
            rule = problem["msg"].partition("should ")[2].partition(",")[0]
        case _:
            rule = f"be valid ({problem['msg']})"
    return rule.replace("'", "`")


def _unknown_key(steps: Place, model: type[BaseModel] | None) -> str:
    key = str(steps[-1])
    known = _allowed_keys(steps[:-1], model.model_json_schema()) if model else []
    if key == "adapt" and "combiner" in known:
        fix = "It belongs to the combiner: `combiner: {kind: vote, adapt: true}`."
    elif close := nearest(key, known):
        fix = f"Did you mean `{close}`?"
    else:
        fix = f"The keys here are {', '.join(known)}." if known else "Remove it."
    return f"the key {quoted(key)} is unknown. {fix}"


def _at(place: Place, sentence: str) -> str:
    if not place:
        return sentence[0].upper() + sentence[1:]
    # A key is the user's own text, so it is shortened and escaped like a value.
    steps = (f"[{step}]" if isinstance(step, int) else f".{quoted(step)[1:-1]}" for step in place)
    return f"In `{''.join(steps).removeprefix('.')}`, {sentence}"


def _written_place(steps: Place, written: Any) -> Place:
    """The steps that the user wrote. Pydantic adds others, for the choices that it made in a union."""
    place: list[str | int] = []
    for step in steps:
        is_key = isinstance(written, Mapping) and step in written
        is_position = isinstance(written, list) and isinstance(step, int) and step < len(written)
        if is_key or is_position:
            place.append(step)
            written = written[step]
    return tuple(place)


def _allowed_keys(steps: Place, schema: JsonSchema) -> list[str]:
    """The keys that the schema allows at the end of these steps."""

    def alternatives(node: JsonSchema) -> list[JsonSchema]:
        if "$ref" in node:
            return alternatives(schema["$defs"][node["$ref"].rpartition("/")[2]])
        union = node.get("anyOf", node.get("oneOf"))
        return [leaf for inner in union for leaf in alternatives(inner)] if union else [node]

    nodes = alternatives(schema)
    for step in steps:
        if len(objects := [node for node in nodes if "properties" in node]) > 1:
            # This step is the tag of a union: a combiner's kind, or whether a member is nested.
            nested = [node for node in objects if ("members" in node["properties"]) == (step == "(nested)")]
            nodes = [n for n in objects if n["properties"].get("kind", {}).get("const") == step] or nested
        elif not str(step).startswith("("):
            inner = (
                n.get("properties", {}).get(step) or n.get("items") or n.get("additionalProperties")
                for n in nodes
            )
            nodes = [leaf for node in inner if isinstance(node, dict) for leaf in alternatives(node)]
    return [key for node in nodes for key in node.get("properties", ())]
