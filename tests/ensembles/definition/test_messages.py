import pytest
from pydantic import BaseModel, Field, ValidationError, field_validator

from ensembles.definition.messages import describe_problems


class Request(BaseModel, extra="forbid"):
    name: str = Field(pattern="^[a-z]{1,3}$")
    bounds: tuple[float, float] = (0, 1)
    counts: list[int] = []
    colour: str = ""

    @field_validator("colour")
    @classmethod
    def _refuse(cls, colour):
        raise ValueError("choose another")


def described(written, model=Request):
    with pytest.raises(ValidationError) as caught:
        Request.model_validate(written)
    return describe_problems(caught.value.errors(), written, model)


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ({"nmae": "a"}, 'The key "nmae" is unknown. Did you mean `name`? `name` is absent. Add it.'),
        ({"name": "it's"}, 'In `name`, it must match the pattern `^[a-z]{1,3}$`, not "it\'s".'),
        ({"name": "a", "bounds": [0]}, "In `bounds`, item 2 is absent. Add it."),
        ({"name": "a", "bounds": 3}, "In `bounds`, it must be a list, not 3."),
        ({"name": "a", "counts": [1, None]}, "In `counts[1]`, it must be a valid integer, not empty."),
        ({"name": "a", "colour": "red"}, "In `colour`, choose another."),
        ([], "It must be a mapping of keys to values, not a list."),
    ],
)
def test_a_message_names_the_key_the_rule_and_the_value(written, message):
    assert described(written) == message


def test_an_unknown_key_gets_a_fix_without_the_model_too():
    assert described({"name": "a", "x": 1}, None) == 'The key "x" is unknown. Remove it.'


def test_only_the_first_five_problems_are_described():
    assert described({"name": "a", "counts": ["x"] * 100}).count("In `counts") == 5
