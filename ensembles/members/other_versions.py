"""The guard `other_version`: a file from another version of its library must be shown to answer the same.

Either `expect` shows that, or the table in formats/proven.py.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from ensembles.data.table import Table
from ensembles.errors import BuildError, GuardError, listed
from ensembles.members.formats.failures import OTHER_VERSION, both_versions, cannot_run, install_advice
from ensembles.members.formats.origins import FLOAT32_SCALER, Origin, installed
from ensembles.members.formats.proven import unproven
from ensembles.members.introspection import cause
from ensembles.members.messages import allow_advice
from ensembles.members.native import NativeMember
from ensembles.members.source import MemberFiles
from ensembles.members.spec import MemberSpec
from ensembles.members.widths import may_scale_in_float32

STACK = "(stack)"  # the name in messages of a stack's `model`, which takes no member keys


def other_versions_of(spec: MemberSpec, files: MemberFiles) -> list[Origin]:
    """The file of `classes` is left out, since only its list of labels is read."""
    return [origin for file in (*spec.before, spec.path) for origin in files.load(file).other_versions]


@contextmanager
def blaming(origins: Sequence[Origin]) -> Iterator[None]:
    """Name the versions if the model fails inside this block, or contradicts `expect`."""
    try:
        yield
    except BuildError as error:
        if not origins or error.code not in ("member_fails", "unexpected_answer"):
            raise
        why = f"It {both_versions(origins)}, which may be the cause. {install_advice(origins)}."
        raise BuildError(f"{error.message} {why}", code=OTHER_VERSION, row=error.row) from None
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        if not origins:
            raise
        raise cannot_run(origins, cause(error)) from None


def require_same_answers(
    origins: Sequence[Origin],
    member: NativeMember,
    rows: Table,
    allow: Collection[str],
    *,
    takes_expect: bool,
) -> None:
    """The guard, for a member that `expect` has not confirmed. `rows` are some that it answers."""
    if member.feed.dtype == "float32" or (origins and may_scale_in_float32(member, rows)):
        origins = [_on_float32(origin) for origin in origins]
    doubts = {
        origin: kinds for origin in origins if (kinds := unproven(origin, str(installed(origin.library))))
    }
    if not doubts:
        return
    doubted = list(doubts)
    if member.gives == "probabilities":
        sums = member.answer(rows, {}).values.sum(axis=1)
        if not np.allclose(sums, 1, 1e-3):
            raise cannot_run(doubted, "its probabilities do not sum to 1")
    if OTHER_VERSION in allow:
        return
    columns = "`probability_` columns" if member.gives == "probabilities" else "answers"
    expect = (
        f" Or give the member `expect`, with the {columns} that your own code gave." if takes_expect else ""
    )
    kinds = sorted({kind for kinds in doubts.values() for kind in kinds})
    raise GuardError(
        f"{both_versions(doubted)}. Nothing shows that its {listed(kinds)} would answer the same. "
        f"{install_advice(doubted)}.{expect} {allow_advice(OTHER_VERSION)}",
        code=OTHER_VERSION,
    )


def _on_float32(origin: Origin) -> Origin:
    """scikit-learn 1.8 changed how this scaler rounds, and the last bit can cross a tree's threshold."""
    return (
        replace(origin, kinds=origin.kinds | {FLOAT32_SCALER}) if "StandardScaler" in origin.kinds else origin
    )
