"""Options whose value is written in YAML or JSON, such as a table of costs."""

from typing import Any

from ensembles.errors import VotaryError, quoted


def parse_yaml_option(option: str, text: str) -> Any:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        return YAML(typ="safe", pure=True).load(text)
    except (YAMLError, ValueError, TypeError):
        raise VotaryError(
            f"{option} cannot be read as YAML or JSON: {quoted(text)}. Check its braces."
        ) from None
