"""A definition: members, a combiner and labelled data. The same model reads YAML files and JSON bodies."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

from pydantic import BeforeValidator, Discriminator, Field, Tag, ValidationError, model_validator

from ensembles.bundle_file import in_bundle, original_of, split_reference
from ensembles.combiners import AnyCombiner
from ensembles.combiners.combiner import CombinerOptions
from ensembles.decisions.options import DecisionOptions
from ensembles.definition.messages import Place, describe_invalid
from ensembles.definition.outcome_options import OutcomeOptions
from ensembles.errors import DefinitionError
from ensembles.members.spec import Classes, MemberSpec
from ensembles.options import File, Name, Options, Probability, as_list

Guard = Literal[
    "new_member",
    "new_column",
    "new_classes",
    "weak_member",
    "leaked_data",
    "stale_stacker",
    "other_version",
    "worse",
]
GUARDS: tuple[Guard, ...] = get_args(Guard)

MAX_MEMBERS = 5000
MAX_NESTING = 8


def _as_mapping(value: Any) -> Any:
    return {"path": value} if isinstance(value, str) else value


class Data(Options):
    """Rows that no member was trained on, or the training table if the members answer it out of fold.

    Only a learned cascade can do without their labels.
    """

    path: File
    target: str | None = None
    fold: str | None = None


def is_nested(value: Any) -> bool:
    """Whether a member, as written or as read, is a definition of its own."""
    return isinstance(value, Definition) or (
        isinstance(value, dict) and ("members" in value or "from" in value)
    )


_Saved = Annotated[MemberSpec, BeforeValidator(_as_mapping)]
_Member = Annotated[
    Annotated[_Saved, Tag("(saved)")] | Annotated["Definition", Tag("(nested)")],
    Discriminator(lambda value: "(nested)" if is_nested(value) else "(saved)"),
]


class EnsembleOptions(OutcomeOptions, DecisionOptions):
    """The keys of a definition other than its members and `data`. `ensembles.build` takes these too."""

    combiner: AnyCombiner | None = None
    threshold: Annotated[dict[str, Probability], Field(min_length=1, max_length=1)] | None = None
    unknown: Literal["warn", "error"] = "warn"
    classes: Classes | None = None
    allow: Annotated[list[Guard], BeforeValidator(as_list)] = []


class Definition(EnsembleOptions):
    members: Annotated[dict[Name, _Member], Field(max_length=MAX_MEMBERS)] = {}
    from_: _Saved | None = Field(None, alias="from")
    data: Annotated[Data, BeforeValidator(_as_mapping)] | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if bool(self.members) == bool(self.from_):
            raise ValueError(
                "a definition takes either `members`, or `from` to open a fitted ensemble. Give one."
            )
        if self.members and self.combiner:
            try:
                self.combiner.check_names(list(self.members))
            except ValueError as error:
                raise ValueError(str(error), "combiner") from None
        for name, member in self.members.items():
            if isinstance(member, Definition) and (keys := member.outcome_keys()):
                raise ValueError(
                    "labels come for the whole ensemble, so this key belongs at the top of the definition.",
                    *("members", name, keys[0]),
                )
        if self._depth() > MAX_NESTING:
            raise ValueError(f"definitions are nested more than {MAX_NESTING} deep. Flatten them.")
        return self

    def _depth(self) -> int:
        return 1 + max((m._depth() for m in self.members.values() if isinstance(m, Definition)), default=0)

    def to_json(self) -> dict[str, Any]:
        """The definition as JSON, without the defaults that it left out."""
        return self.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude_none=True)

    def map_references(self, change: Callable[[str], str]) -> Self:
        """This definition with each reference to a file changed, just as it is written."""
        parts: dict[str, Any] = {}
        if self.members:
            parts["members"] = {name: map_references(member, change) for name, member in self.members.items()}
        if self.from_:
            parts["from_"] = self.from_.map_files(change)
        if self.data:
            parts["data"] = self.data.model_copy(update={"path": change(self.data.path)})
        if self.combiner:
            parts["combiner"] = self.combiner.map_files(change)
        return self.model_copy(update=parts)

    def map_files(self, change: Callable[[str], str]) -> Self:
        """This definition with each file changed, as from a path to a digest. A bundle is one file."""

        def changed(reference: str) -> str:
            bundle, file = split_reference(reference)
            return in_bundle(change(bundle), file) if bundle else change(file)

        return self.map_references(changed)

    def references(self) -> list[str]:
        return references_of(self)

    def files(self) -> list[str]:
        """The files that a build needs."""
        return list(dict.fromkeys(bundle or file for bundle, file in map(split_reference, self.references())))

    def without_bundles(self) -> Self:
        """This definition with the originals' digests, by which it can be compared with any other."""
        return self.map_references(original_of)

    def without_allow(self) -> "Definition":
        keys = {key: getattr(self, key) for key in self.model_fields_set - {"allow"}}
        if self.members:
            keys["members"] = {
                name: member.without_allow() if isinstance(member, Definition) else member
                for name, member in self.members.items()
            }
        return Definition.model_construct(set(keys), **keys)


Spec = TypeVar("Spec", bound=MemberSpec | Definition)


def map_references(spec: Spec, change: Callable[[str], str]) -> Spec:
    changed: Any = spec.map_references(change) if isinstance(spec, Definition) else spec.map_files(change)
    return changed  # type: ignore[no-any-return]


def references_of(spec: MemberSpec | Definition) -> list[str]:
    found: dict[str, str] = {}
    map_references(spec, lambda reference: found.setdefault(reference, reference))
    return list(found)


Parsed = TypeVar("Parsed", bound=EnsembleOptions)


def parse_definition(value: Any, locate: Callable[[Place], str] = lambda place: "") -> Definition:
    """`locate` gives the start of an error message, such as the file and line of the key at fault."""
    return _parse(Definition, value, locate)


def parse_options(value: Any) -> EnsembleOptions:
    return _parse(EnsembleOptions, value, lambda place: "")


def parse_combiner(value: Any) -> CombinerOptions:
    combiner = parse_options({"combiner": value}).combiner
    assert combiner
    return combiner


def _parse(model: type[Parsed], value: Any, locate: Callable[[Place], str]) -> Parsed:
    try:
        return model.model_validate(value)
    except ValidationError as error:
        place, sentence = describe_invalid(error, value, model)
        raise DefinitionError(locate(place) + sentence) from None
