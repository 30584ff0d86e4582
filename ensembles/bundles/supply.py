"""Hands a build the parts and the files that its definition takes from bundles.

A bundle is opened only when it is needed, so a change that reuses the live version's parts opens none.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from ensembles.audit import audit_answer
from ensembles.builds.opened import Opened
from ensembles.builds.prebuilt import Position, Prebuilt, native_files
from ensembles.bundle_file import BundleFile, in_bundle, open_bundle, original_of, split_reference
from ensembles.bundles.originals import InBundle
from ensembles.bundles.unpacking import Unpacked, unpack, written
from ensembles.definition.bundled import definition_in
from ensembles.definition.model import Definition, map_references, references_of
from ensembles.ensemble import Ensemble
from ensembles.errors import BuildError, InputError, MemberError, listed, quoted
from ensembles.files import Files
from ensembles.members.expect import Expect
from ensembles.members.folds import Folded
from ensembles.members.formats import clear_file_cache
from ensembles.members.formats.failures import OTHER_VERSION
from ensembles.members.member import Loading, Member
from ensembles.members.messages import naming_member
from ensembles.members.native import NativeMember
from ensembles.members.other_versions import STACK, blaming, require_same_answers
from ensembles.members.source import MemberFiles
from ensembles.members.spec import MemberSpec
from ensembles.members.thread_limits import quiet_single_thread
from ensembles.stored_parts import find_parts

T = TypeVar("T")


@contextmanager
def supplying(loading: Loading, progress: Callable[[str], None] = lambda step: None) -> Iterator["Supply"]:
    """For the builds within the block. What they return stays valid after it."""
    with ExitStack() as stack:
        yield Supply(loading, progress, stack)


class Supply(Prebuilt):
    def __init__(self, loading: Loading, progress: Callable[[str], None], stack: ExitStack) -> None:
        self._loading, self._progress, self._stack = loading, progress, stack
        self._opened: dict[str, BundleFile] = {}
        self._unpacked: dict[str, Unpacked] = {}
        self._folders: dict[str, Files] = {}

    def originals(self) -> dict[str, InBundle]:
        """The files of the bundles that have been opened, by digest and by the path that `file` gives."""
        found = {}
        for name, bundle in self._opened.items():
            for digest in bundle.digests:
                found[digest] = found[str(self._folder(name).path(digest))] = InBundle(Path(name), digest)
        return found

    def ensemble(self, definition: Definition, allow: Collection[str]) -> Ensemble | None:
        bundle, wanted = _in_one_bundle(definition)
        # The definitions are compared first, since that needs no audit.
        if not bundle or written(definition_in(self._open(bundle))) != wanted:
            return None
        ensemble = self._unpack(bundle).ensemble
        self._ready(bundle, STACK, ensemble.combiner, allow)
        return ensemble

    def member(
        self,
        position: Position,
        spec: MemberSpec | Definition,
        allow: Collection[str],
        expect: Callable[[], Expect | None],
    ) -> Member | None:
        bundle, wanted = _in_one_bundle(spec)
        if not bundle or not (alike := self._unpack(bundle).members.get(wanted)):
            return None
        if position not in alike and _has_file_at(position, spec, self._unpack(bundle).definition):
            return None  # Its keys were edited, and only happen to be those of another member.
        if position not in alike and len({member.key for member in alike.values()}) > 1:
            raise BuildError(
                f"Member {quoted(position[-1])} could be any of {listed(['.'.join(at) for at in alike])} in "
                "its bundle, which were built differently from one file and the same keys. Keep the name "
                "that it has there, or swap in a bundle of that one member.",
                code="ambiguous_member",
                member=position[-1],
            )
        member = alike.get(position) or next(iter(alike.values()))
        return self._ready(bundle, position[-1], member, allow, expect)

    def opened(self, spec: MemberSpec, allow: Collection[str]) -> Opened | None:
        bundle, wanted = _in_one_bundle(spec)
        if not bundle or not (own := self._unpack(bundle).definition.from_) or written(own) != wanted:
            return None
        return self._ready(bundle, "from", self._unpack(bundle).opened, allow)

    def meta_learner(self, file: str, allow: Collection[str]) -> Member | None:
        bundle, original = split_reference(file)
        if not bundle:
            return None
        unpacked = self._unpack(bundle)
        if not (combiner := unpacked.definition.combiner) or combiner.fitted_model != original:
            return None
        return self._ready(bundle, STACK, unpacked.ensemble.combiner.models[0], allow)

    def file(self, reference: str) -> str:
        bundle, digest = split_reference(reference)
        if not bundle:
            return reference
        files = self._loading.files or self._folder(bundle)
        if not files.is_intact(digest):
            opened = self._open(bundle)
            if digest not in opened.digests:
                raise BuildError(
                    f"This change needs the original file {digest[:19]}, and the bundle holds only its "
                    "compiled form. Give the model with the files of its `before` and `classes`, or unset "
                    "those keys. Or change the definition, and apply a new bundle.",
                    code="missing_original",
                )
            files.write(partial(opened.copy, digest))
        return digest if self._loading.files else str(files.path(digest))

    def _open(self, bundle: str) -> BundleFile:
        if bundle not in self._opened:
            opening = open_bundle(self._loading.path(bundle), self._loading.shown(bundle))
            self._opened[bundle] = self._stack.enter_context(opening)
        return self._opened[bundle]

    def _folder(self, bundle: str) -> Files:
        if bundle not in self._folders:
            # A mapping outlives its file's name, but Windows refuses to delete a file that is mapped.
            scratch = TemporaryDirectory(prefix="votary-", ignore_cleanup_errors=True)
            self._folders[bundle] = Files(Path(self._stack.enter_context(scratch)))
        return self._folders[bundle]

    def _unpack(self, bundle: str) -> Unpacked:
        if bundle not in self._unpacked:
            self._progress("Auditing the bundle")
            self._unpacked[bundle] = unpack(self._open(bundle), self._folder(bundle))
        return self._unpacked[bundle]

    def _ready(
        self,
        bundle: str,
        name: str,
        part: T,
        allow: Collection[str],
        expect: Callable[[], Expect | None] = lambda: None,
    ) -> T:
        """Open the native members in a part, under the same rules as if their files had been given."""
        loading = replace(self._loading, files=self._loading.files or self._folder(bundle))
        for member in find_parts(part, (NativeMember, Folded)):
            if member.compiled:
                continue
            for digest in native_files(member):
                self.file(in_bundle(bundle, digest))
            own = expect() if member is part else None
            with naming_member(name), quiet_single_thread():
                _open_native(member, loading, allow, own, takes_expect=member is part and name != STACK)
        return part


def _in_one_bundle(spec: MemberSpec | Definition) -> tuple[str | None, str]:
    """The bundle that all its files are in, if there is one, and how that bundle would write it."""
    bundles = {split_reference(reference)[0] for reference in references_of(spec)}
    bundle = bundles.pop() if len(bundles) == 1 else None
    return bundle, written(map_references(spec, original_of)) if bundle else ""


def _has_file_at(position: Position, spec: MemberSpec | Definition, bundled: Definition) -> bool:
    """Whether the bundle's member at this position has the same model file as `spec`."""
    own: MemberSpec | Definition | None = bundled
    for name in position:
        own = own.members.get(name) if isinstance(own, Definition) else None
    if not (isinstance(own, MemberSpec) and isinstance(spec, MemberSpec)):
        return False
    return own.model_files == [original_of(file) for file in spec.model_files]


def _open_native(
    member: Member,
    loading: Loading,
    allow: Collection[str],
    expect: Expect | None,
    *,
    takes_expect: bool,
) -> None:
    """`member` is a native one, or has native folds."""
    files, natives = MemberFiles(loading), list(find_parts(member, NativeMember))
    try:
        origins = [each for file in sorted(native_files(member)) for each in files.load(file).other_versions]
        with blaming(origins):
            for native in natives:
                _warm(native, loading)
            comparison = expect.compare(member, natives[0].steps[-1]) if expect else None
            if comparison and comparison.error:
                raise comparison.error
    finally:
        clear_file_cache()
    if not (comparison and comparison.is_thorough):
        for native in natives:
            rows = native.kept.rows if native.kept else native.example
            require_same_answers(origins, native, rows, allow, takes_expect=takes_expect)


def _warm(member: NativeMember, loading: Loading) -> None:
    try:
        member.warm(loading)
        audit_answer(member)
    except BuildError as error:
        if error.code != OTHER_VERSION:
            raise
        raise BuildError(f"does not answer here as where it was built. {error}", code=error.code) from None
    except (InputError, MemberError) as error:
        raise BuildError(f"fails here on its own example row. {error}", code="member_fails") from None
