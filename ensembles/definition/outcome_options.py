"""The keys of a definition that tell a server how to judge its answers by later labels."""

from collections.abc import Sequence
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from ensembles.data.schema import Label, Schema, locate
from ensembles.errors import BuildError, InputError, VotaryError, quoted, suggestion
from ensembles.metrics import LARGEST_ERROR, class_index
from ensembles.options import Duration, Options, as_list

MAX_SEGMENTS = 16


class OutcomeOptions(Options):
    segments: Annotated[list[str], BeforeValidator(as_list), Field(max_length=MAX_SEGMENTS)] = []
    label_delay: Duration | None = None
    default_label: Label | None = None

    @model_validator(mode="after")
    def _default_has_a_delay(self) -> Self:
        if self.default_label is not None and self.label_delay is None:
            raise ValueError(
                "it needs `label_delay`, the time to wait for a label, such as 30d.", "default_label"
            )
        return self

    def outcome_keys(self) -> list[str]:
        """Those of these keys that are given."""
        return [key for key in OutcomeOptions.model_fields if getattr(self, key) not in (None, [])]

    def describe_outcomes(self, schema: Schema, classes: Sequence[Label] | None) -> dict[str, Any]:
        """The given keys, with columns and the class spelled as the ensemble spells them."""
        checked = {
            "segments": list(dict.fromkeys(_input_named(name, schema) for name in self.segments)),
            "label_delay": self.label_delay,
            "default_label": None if self.default_label is None else _label(self.default_label, classes),
        }
        return {key: checked[key] for key in self.outcome_keys()}


def _input_named(name: str, schema: Schema) -> str:
    try:
        return schema.names[locate([name], schema.names)[0]]
    except InputError:
        raise BuildError(
            f"{quoted(name)} in `segments` is not an input of any member. {suggestion(name, schema.names)}",
            code="bad_definition",
        ) from None


def _label(written: Label, classes: Sequence[Label] | None) -> Label:
    if classes:
        try:
            return classes[class_index(written, classes, "`default_label`", "bad_definition")]
        except VotaryError as error:
            raise BuildError(error.message, code=error.code) from None
    if isinstance(written, str | bool) or not abs(written) <= LARGEST_ERROR:
        raise BuildError(
            f"This ensemble predicts a number, so `default_label` is one too, not {quoted(written)}.",
            code="bad_definition",
        )
    return float(written)
