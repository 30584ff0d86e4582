"""A member as a definition writes it: its file, and the keys that say how the model was used in training."""

import re
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from ensembles.data.schema import Label
from ensembles.errors import listed
from ensembles.options import File, Options, as_list


def _distinct_labels(labels: Any) -> Any:
    if not isinstance(labels, list) or not all(isinstance(label, Label) for label in labels):
        raise ValueError("it must be a list of labels, as in [no, yes].")
    if len(labels) < 2 or len(set(labels)) < len(labels):
        raise ValueError("it must list at least two classes, each once.")
    return labels


def _column_type(written: Any) -> Any:
    if isinstance(written, list):
        if not all(isinstance(label, Label) for label in written) or len(set(written)) < max(len(written), 1):
            raise ValueError("a list must hold the column's categories in order, each once.")
    elif not (isinstance(written, str) and (written in TYPE_WORDS or _DTYPE.fullmatch(written))):
        raise ValueError(
            f"it must be one of {listed(TYPE_WORDS)}, a pandas dtype such as Int64, or a list of categories."
        )
    return written


TYPE_WORDS = ("text", "int", "float", "bool", "category", "datetime")
_DTYPE = re.compile(
    r"(?i:u?int(8|16|32|64)|float(16|32|64))|boolean|string|object"
    r"|(object|datetime|datetime64|timedelta64|interval|period)\[.{1,80}\]"
)
ColumnType = Annotated[str | list[Label], BeforeValidator(_column_type)]
Classes = Annotated[list[Label], BeforeValidator(_distinct_labels)]
ColumnNames = Annotated[list[str], BeforeValidator(as_list)]


class MemberSpec(Options):
    """A saved model, and the processing that its training code did before and after it."""

    path: File = Field(default_factory=str)  # empty for a member with `folds`
    folds: Annotated[list[File], BeforeValidator(as_list)] = []
    classes: (
        Annotated[
            Annotated[File, Tag("(file)")] | Annotated[Classes, Tag("(list)")],
            Discriminator(lambda value: "(file)" if isinstance(value, str) else "(list)"),
        ]
        | None
    ) = None
    columns: ColumnNames | None = None
    key: str | None = None
    before: Annotated[list[File], BeforeValidator(as_list)] = []
    dummies: ColumnNames = []
    output: Literal["exp", "expm1"] | None = None
    dtype: Literal["float32", "float64"] = "float64"
    types: dict[str, ColumnType] = {}
    sparse: bool | None = None
    rounds: Literal["best", "all"] | None = None
    missing: Literal["nan", "absent"] | None = None
    expect: File | None = None
    oof: File | None = None

    @model_validator(mode="after")
    def _has_models(self) -> Self:
        if self.path and "folds" in self.model_fields_set:
            raise ValueError("a member takes either `path` or `folds`. Keep one.")
        if not self.model_files:
            raise ValueError("`path` is absent. Add it, or `folds` for the models of a cross-validation.")
        return self

    @property
    def model_files(self) -> list[str]:
        return [self.path] if self.path else self.folds

    def each_fold(self) -> list["MemberSpec"]:
        """For each file of `folds`, a member with that `path` and the other keys."""
        keys = self.model_dump(exclude_unset=True, exclude={"folds", "oof"})
        return [MemberSpec(**keys, path=file) for file in self.folds]

    def without_oof(self) -> "MemberSpec":
        """The keys that make the member. Its `oof` belongs to `data` as much as to the model."""
        return MemberSpec(**self.model_dump(exclude_unset=True, exclude={"oof"})) if self.oof else self

    def map_files(self, change: Callable[[str], str]) -> Self:
        files: dict[str, Any] = (
            {"path": change(self.path)} if self.path else {"folds": [change(file) for file in self.folds]}
        )
        if isinstance(self.classes, str):
            files["classes"] = change(self.classes)
        if self.expect:
            files["expect"] = change(self.expect)
        if self.oof:
            files["oof"] = change(self.oof)
        if self.before:
            files["before"] = [change(file) for file in self.before]
        return self.model_copy(update=files)
