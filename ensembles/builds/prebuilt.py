"""What a build asks of the bundles that its definition names. `ensembles.bundles` gives the answers."""

from collections.abc import Callable, Collection
from dataclasses import replace

from ensembles.builds.alignment import in_order_of
from ensembles.builds.assembly import Built
from ensembles.builds.opened import Opened
from ensembles.combiners.combiner import CombinerOptions
from ensembles.combiners.fit_data import FitData
from ensembles.data.schema import Schema
from ensembles.definition.model import Definition
from ensembles.ensemble import Ensemble
from ensembles.members.expect import Expect
from ensembles.members.member import Member
from ensembles.members.native import NativeMember
from ensembles.members.source import FileSource
from ensembles.members.spec import MemberSpec
from ensembles.stored_parts import find_parts

Position = tuple[str, ...]  # a member's name, after those of the nested members that it is in


class Prebuilt:
    """This base class has nothing built. What a subclass gives is ready to answer, or None."""

    def ensemble(self, definition: Definition, allow: Collection[str]) -> Ensemble | None:
        """The whole version, if the definition is a bundle's own and has not been edited."""
        return None

    def member(
        self,
        position: Position,
        spec: MemberSpec | Definition,
        allow: Collection[str],
        expect: Callable[[], Expect | None],
    ) -> Member | None:
        return None

    def opened(self, spec: MemberSpec, allow: Collection[str]) -> Opened | None:
        """The model of `from`."""
        return None

    def meta_learner(self, file: str, allow: Collection[str]) -> Member | None:
        return None

    def file(self, reference: str) -> str:
        """A reference by which the build's `Loading` finds this file."""
        return reference


NOTHING_PREBUILT = Prebuilt()


def as_built(bundled: Ensemble, fit_data: FitData, options: CombinerOptions, live: Schema | None) -> Built:
    """A bundle's ensemble as the result of a build. Nothing is learned again, so its answers stay the same.

    Its inputs take the order of `live`, the live version's schema, as those of any other build do.
    """
    schema = in_order_of(live, bundled.schema) if live else bundled.schema
    description = dict(bundled.description)
    described = {column["name"]: column for column in description["inputs"]}
    description["inputs"] = [described[name] for name in schema.names]
    description["example"] = {name: description["example"][name] for name in schema.names}
    ensemble = replace(
        bundled,
        roster=fit_data.roster,
        schema=schema,
        background=bundled.background.to(schema),
        description=description,
    )
    result = ensemble.combine(fit_data.as_served.outputs).result if fit_data.has_data else None
    return Built(ensemble, fit_data, options, result)


def native_files(value: object) -> set[str]:
    """The files that the native members anywhere in a stored value are opened from."""
    return {
        file
        for member in find_parts(value, NativeMember)
        for source in find_parts(member.source, FileSource)
        for file in (source.file, *source.before)
    }


def tables_of(definition: Definition) -> set[str]:
    """The files of `data`, `expect` and `oof` that a bundle holds: none that is a nested member's alone."""
    specs = [definition.from_, *definition.members.values()]
    tables = [definition.data and definition.data.path, *(getattr(spec, "expect", None) for spec in specs)]
    return {table for table in (*tables, *oof_files(definition).values()) if table}


def oof_files(definition: Definition) -> dict[Position, str]:
    """The members' `oof` that go with this definition's `data`. A nested member may have its own."""
    found: dict[Position, str] = {}
    for name, spec in definition.members.items():
        if isinstance(spec, MemberSpec):
            found |= {(name,): spec.oof} if spec.oof else {}
        elif not spec.data or (definition.data and spec.data.path == definition.data.path):
            found |= {(name, *position): file for position, file in oof_files(spec).items()}
    return found
