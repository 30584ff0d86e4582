"""Pydantic's findings about a definition, as one sentence that names the key, the rule and the fix."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ValidationError

from ensembles.errors import listed, nearest, quoted

Place = tuple[str | int, ...]


def describe_invalid(error: ValidationError, written: Any, model: type[BaseModel]) -> tuple[Place, str]:
    # A misspelt key also leaves the right one absent, and it is the misspelling that the user must find.
    fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
    context, given = fault.get("ctx", {}), fault["input"]
    place = _place(fault["loc"], written)
    match fault["type"]:
        case "extra_forbidden":
            key = str(fault["loc"][-1])
            known = _keys(fault["loc"][:-1], model.model_json_schema())
            close = nearest(key, known)
            fix = f"Did you mean `{close}`?" if close else f"The keys here are {', '.join(known)}."
            return place, _at(place[:-1], f"the key {quoted(key)} is unknown. {fix}")
        case "missing":
            return place, _at(place, f"`{fault['loc'][-1]}` is absent. Add it.")
        case "value_error":
            sentence, *inner = context["error"].args
            return (*place, *inner), _at((*place, *inner), sentence)
        case "union_tag_invalid":
            rule, given = f"it must be one of {context['expected_tags']}", context["tag"]
            place = _place((*fault["loc"], "kind"), written)
        case "literal_error":
            rule = f"it must be {context['expected']}"
        case "model_type" | "dict_type" | "model_attributes_type":
            rule = "it must be a mapping of keys to values"
        case "too_long" | "too_short":
            bound = f"at most {context['max_length']:,}" if "max_length" in context else "at least one"
            return place, _at(place, f"it must have {bound} in it, and has {len(given):,}.")
        case _:
            rule = "it must " + fault["msg"].partition("should ")[2].partition(",")[0]
    shown = "empty" if given is None else listed([given])
    return place, _at(place, f"{rule}, not {shown}.".replace("'", "`", 2 * rule.count("'") // 2))


def _at(place: Place, sentence: str) -> str:
    steps = [f"[{step}]" if isinstance(step, int) else f".{quoted(step)[1:-1]}" for step in place]
    return f"In `{''.join(steps)[1:]}`, {sentence}" if place else sentence[0].upper() + sentence[1:]


def _place(steps: Place, written: Any) -> Place:
    """The steps that the user wrote. Pydantic adds others, for the choices that it made in a union."""
    place: list[str | int] = []
    for step in steps:
        if (
            step in written
            if isinstance(written, Mapping)
            else isinstance(step, int) and type(written) is list
        ):
            place.append(step)
            written = written[step]
    return tuple(place)


def _keys(steps: Place, schema: dict[str, Any]) -> list[str]:
    """The keys that are allowed at the end of these steps."""

    def choices(node: dict[str, Any]) -> list[dict[str, Any]]:
        if "$ref" in node:
            return choices(schema["$defs"][node["$ref"].rpartition("/")[2]])
        return [leaf for inner in node.get("anyOf", node.get("oneOf", ())) for leaf in choices(inner)] or [
            node
        ]

    nodes = choices(schema)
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
            nodes = [leaf for node in inner if isinstance(node, dict) for leaf in choices(node)]
    return [key for node in nodes for key in node.get("properties", ())]
