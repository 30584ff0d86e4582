"""A definition as a YAML file. Errors give the file and the line."""

import io
import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, Node, SequenceNode
from ruamel.yaml.error import YAMLError

from ensembles.bundle_file import is_bundle
from ensembles.definition.bundled import bundled_definition, with_bundled_members
from ensembles.definition.messages import Place
from ensembles.definition.model import MAX_NESTING, Definition, parse_definition
from ensembles.definition.patterns import matching_files
from ensembles.errors import DefinitionError, quoted
from ensembles.files import is_digest
from ensembles.model_registry import is_address, local_path

MAX_BYTES = 1 << 20
MAX_VALUES = 200_000  # counted with aliases and nested files expanded
SUFFIXES = (".yaml", ".yml")


def read_definition(
    source: str | os.PathLike[str] | Mapping[str, Any], resolve: Callable[[str], str] = local_path
) -> Definition:
    """The definition in a YAML file or a bundle, with absolute paths, and its nested definitions read in.

    A definition that is given as a mapping has paths from the working directory. `resolve` gives what stands
    for each MLflow address, by default a downloaded folder.
    """
    if isinstance(source, Mapping):
        definition = _Reader().parse(source, Path.cwd(), lambda _: "", ())
    elif bundled := _in_bundle(os.fspath(source)):
        return bundled
    else:
        definition = _Reader().read(Path(source), ())
    resolved = {file: resolve(file) for file in definition.files() if is_address(file)}
    return with_bundled_members(definition.map_files(lambda file: resolved.get(file, file)), _in_bundle)


def _in_bundle(file: str) -> Definition | None:
    path = Path(file)
    return bundled_definition(os.path.normpath(path.absolute()), path, path.name) if is_bundle(path) else None


def _with_folds_found(definition: Definition, folder: Path) -> Definition:
    members = dict(definition.members)
    for name, member in members.items():
        if isinstance(member, Definition):
            members[name] = _with_folds_found(member, folder)
        elif member.folds:
            members[name] = member.model_copy(update={"folds": matching_files(member.folds, folder)})
    return definition.model_copy(update={"members": members}) if members else definition


def line_of(key: str, value: Any) -> str:
    """A key and its value as one line of a definition."""
    yaml, out = YAML(), io.StringIO()
    yaml.default_flow_style, yaml.width = True, MAX_BYTES
    yaml.dump({key: value}, out)
    return out.getvalue().strip()[1:-1]


@dataclass
class _Reader:
    values: int = 0
    lines: dict[tuple[Path, Place], int] = field(default_factory=dict)

    def read(self, path: Path, outer: tuple[Path, ...]) -> Definition:
        if len(outer) >= MAX_NESTING or path.resolve() in outer:
            raise DefinitionError(
                f"{path} is a member of itself, or nested more than {MAX_NESTING} deep. Flatten the "
                "definitions."
            )

        def locate(place: Place) -> str:
            return f"{path}, line {self.lines.get((path, place), 1)}: "

        document = self._document(path)
        # A program's number is in seconds, but whoever writes 30 in a file may well mean days.
        if (
            isinstance(document, dict)
            and isinstance(delay := document.get("label_delay"), int | float)
            and delay
        ):
            raise DefinitionError(
                f"{locate(('label_delay',))}`label_delay` needs a unit: s, m, h, d or w, as in 30d."
            )
        return self.parse(document, path.absolute().parent, locate, (*outer, path.resolve()))

    def parse(
        self, document: Any, folder: Path, locate: Callable[[Place], str], outer: tuple[Path, ...]
    ) -> Definition:
        def absolute(file: str) -> str:
            return file if is_digest(file) or is_address(file) else os.path.normpath(folder / file)

        definition = _with_folds_found(parse_definition(document, locate), folder)
        return self._with_nested(definition.map_files(absolute), outer)

    def _with_nested(self, definition: Definition, outer: tuple[Path, ...]) -> Definition:
        members = dict(definition.members)
        for name, member in members.items():
            if isinstance(member, Definition):
                members[name] = self._with_nested(member, outer)
            elif member.path.lower().endswith(SUFFIXES):
                if member.model_fields_set != {"path"}:
                    where = f"{outer[-1]}: member" if outer else "Member"
                    raise DefinitionError(
                        f"{where} {quoted(name)} is a definition, which takes no member keys. "
                        "Move them to its own members."
                    )
                members[name] = self.read(Path(member.path), outer)
        return definition.model_copy(update={"members": members}) if members else definition

    def _document(self, path: Path) -> Any:
        try:
            with path.open("rb") as file:
                content = file.read(MAX_BYTES + 1)
            if len(content) > MAX_BYTES:
                raise DefinitionError(
                    f"{path} is over {MAX_BYTES >> 20} MB. Give the definition's YAML file."
                )
            root = YAML(typ="safe", pure=True).compose(content)
            if root is None:
                raise DefinitionError(f"{path} is empty. A definition lists its `members`.")
            return self._value(root, path, ())
        except OSError as error:
            raise DefinitionError(f"{path} cannot be read: {error.strerror}.", code="missing_file") from None
        except RecursionError:
            raise DefinitionError(f"{path} is nested too deeply, or an alias holds itself.") from None
        except YAMLError as error:
            if mark := getattr(error, "problem_mark", None):
                problem = str(getattr(error, "problem", "")).replace("'\\t'", "tab (indent with spaces)")
                raise DefinitionError(
                    f"{path}, line {mark.line + 1}: this is not valid YAML: {problem}."
                ) from None
            raise DefinitionError(f"{path} is not text in UTF-8. Give a definition's YAML file.") from None

    def _value(self, node: Node, path: Path, place: Place) -> Any:
        self.values += 1
        if self.values > MAX_VALUES:
            raise DefinitionError(
                f"{path} has over {MAX_VALUES:,} values once written out. Use fewer aliases."
            )
        if isinstance(node, SequenceNode):
            self.lines |= {(path, (*place, i)): item.start_mark.line + 1 for i, item in enumerate(node.value)}
            return [self._value(item, path, (*place, i)) for i, item in enumerate(node.value)]
        if not isinstance(node, MappingNode):
            return _scalar(node)
        mapping = {}
        for key, item in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key.value, str):
                raise DefinitionError(f"{path}, line {line}: a key must be text. Put it in quotes.")
            if key.value in mapping:
                raise DefinitionError(f"{path}, line {line}: {quoted(key.value)} is here twice. Keep one.")
            self.lines[path, (*place, key.value)] = line
            mapping[key.value] = self._value(item, path, (*place, key.value))
        return mapping


def _scalar(node: Node) -> Any:
    """A scalar by JSON's rules. What only YAML takes for a number or a date, such as a label 007, is text."""
    kind, text = str(node.tag).rpartition(":")[2], node.value
    if kind == "null":
        return None
    try:
        return json.loads(text.lower()) if kind in ("bool", "int", "float") else text
    except ValueError:
        return text
