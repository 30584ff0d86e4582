"""Builds a member with `folds`. Each model is read and compiled as a member with `path` would be."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from ensembles.errors import BuildError
from ensembles.members.containers import folds_in
from ensembles.members.deciding import Decided, decide
from ensembles.members.evidence import Evidence
from ensembles.members.folds import Folded, require_count
from ensembles.members.formats import clear_file_cache
from ensembles.members.load import as_decided, as_native, compile_member, decided_alone
from ensembles.members.make_native import Tested, smoke_test
from ensembles.members.member import Loading
from ensembles.members.messages import naming_member
from ensembles.members.native import NativeMember
from ensembles.members.other_versions import blaming, other_versions_of, require_same_answers
from ensembles.members.readings import Readings
from ensembles.members.recipe import MemberRecipe, given_keys, member_key, read_recipe
from ensembles.members.source import MemberFiles
from ensembles.members.spec import MemberSpec
from ensembles.members.thread_limits import quiet_single_thread

RecipeOf = Callable[[Readings], MemberRecipe]


class _Fold(NamedTuple):
    spec: MemberSpec  # with the model's file as `path`
    position: int | None  # in the file's list, if that holds all the models
    shown: str


def load_folds(
    name: str, spec: MemberSpec, loading: Loading, evidence: Evidence, allow: Collection[str]
) -> Folded:
    """As `load_member`."""
    files = MemberFiles(loading)
    with naming_member(name), quiet_single_thread():
        try:
            folds = _folds_of(spec, files)
            decided = _decided(folds, files, loading, evidence)
            for fold, each in zip(folds, decided, strict=True):
                if not each.is_confirmed:
                    origins = other_versions_of(fold.spec, files)
                    with _in_fold(fold):
                        require_same_answers(
                            origins, each.made.member, each.made.answered, allow, takes_expect=True
                        )
        finally:
            clear_file_cache()
        tested = [each.made for each in decided]
        member = Folded.of([compile_member(each) for each in tested])
        if evidence.expect and evidence.expect.compare(member, tested[0].member.steps[-1]).error:
            return Folded.of([as_native(each, why="compiled, it differs from `expect`") for each in tested])
        return member


def _folds_of(spec: MemberSpec, files: MemberFiles) -> list[_Fold]:
    specs = spec.each_fold()
    folds = [_Fold(each, None, files.shown(each.path)) for each in specs]
    if len(specs) == 1 and (found := folds_in(files.load(specs[0].path).model, spec.key)):
        folds = [_Fold(specs[0], k, f"{k + 1} of {files.shown(specs[0].path)}") for k in range(len(found))]
    require_count(len(folds))
    return folds


@contextmanager
def _in_fold(fold: _Fold) -> Iterator[None]:
    try:
        yield
    except BuildError as error:
        raise type(error)(f"(fold {fold.shown}) {error.message}", code=error.code, row=error.row) from None


def _decided(
    folds: Sequence[_Fold], files: MemberFiles, loading: Loading, evidence: Evidence
) -> list[Decided[Tested]]:
    keys, origins = given_keys(folds[0].spec, files), []

    def recipe_of(fold: _Fold) -> RecipeOf:
        key = f"{member_key(fold.spec, loading)} {fold.position}"
        return lambda readings: read_recipe(fold.spec, key, files, evidence, readings, fold.position)

    decided = []
    for fold in folds:
        with _in_fold(fold):
            origins += (own := other_versions_of(fold.spec, files))
            if not evidence.expect:
                with blaming(own):
                    decided.append(decided_alone(recipe_of(fold), keys, evidence))
    if not evidence.expect:
        return decided
    with blaming(origins):
        together = decide(
            lambda readings: _Together.of([recipe_of(fold) for fold in folds], readings),
            keys,
            evidence,
            lambda made: Folded.of([each.member for each in made.tested]),
        )
    return [as_decided(replace(together, made=each)) for each in together.made.tested]  # type: ignore[arg-type]


class _Together(NamedTuple):
    """`expect` holds the mean's answers, so it can judge a reading only if all the models take it."""

    tested: list[Tested]

    @classmethod
    def of(cls, recipes: Sequence[RecipeOf], readings: Readings) -> "_Together":
        first = smoke_test(recipes[0](readings))
        # A list, such as a column's categories, is each model's own unless the search has changed it.
        common = {
            subject: value
            for subject, value in readings.values().items()
            if subject in readings.keys or subject in readings.picks or not isinstance(value, list | tuple)
        }
        return cls([first, *(smoke_test(each(Readings(common, has_expect=True))) for each in recipes[1:])])

    @property
    def member(self) -> NativeMember:
        return self.tested[0].member
