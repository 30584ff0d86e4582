"""Audits stored files that nobody vouches for, since kernels check no bounds.

- `header` checks a file's framing, before anything is constructed from it.
- `fields` checks that each field holds what its annotation says.
- `kinds` checks that the parts fit each other. Steps, models and combiners do so in their own `audit`.
- `description` checks what `Ensemble.describe` gives.

An audit shows that an ensemble is safe to run, not that its answers are good. Only `audit_answer` runs a
member. A native member's own file is not read here: it falls under the rules for its format.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from weakref import WeakSet

import numpy as np

from ensembles import stored
from ensembles.audit.description import audit_description
from ensembles.audit.fields import Inventory
from ensembles.audit.header import audit_header
from ensembles.audit.kinds import CHECKS, require_fitting
from ensembles.builds.opened import Opened
from ensembles.data.table import Table
from ensembles.engine.bounds import Budget
from ensembles.engine.flow import Unsupported
from ensembles.engine.program import Front, Program
from ensembles.ensemble import Ensemble
from ensembles.errors import BuildError, VotaryError
from ensembles.flaws import Flaw
from ensembles.members.member import Member
from ensembles.members.native import NativeMember
from ensembles.stored_parts import replace_parts

__all__ = ["audit_answer", "audit_ensemble", "read_audited"]

# Members are immutable, so one that has passed in its own file is not audited again in its ensemble.
_passed: WeakSet[Member] = WeakSet()


def read_audited(path: Path, expected: Any = Ensemble | Member | Opened | Table) -> Any:
    """`stored.read` for a file from a bundle, which must hold one of the `expected` classes.

    The keys under which members share their steps' results are not believed, but computed again.

    A version's own file holds its Ensemble without the members. That one is safe to run only once they have
    been put in and `audit_ensemble` has passed it.
    """
    with _refusing():
        audit_header(path)
        value = stored.read(path)
        inventory = Inventory(value, expected, _passed)
        rekeyed = replace_parts(value, (Program, Front), lambda steps: steps.with_own_keys())
        if rekeyed is not value:
            value, inventory = rekeyed, Inventory(rekeyed, expected, _passed)
        incomplete = isinstance(value, Ensemble) and not value.members
        _audit(inventory, (value, value.roster) if incomplete else ())
    return value


def audit_ensemble(ensemble: Ensemble) -> None:
    """Check a whole ensemble, with its members and its description."""
    with _refusing():
        _audit(Inventory(ensemble, Ensemble, _passed), ())
        audit_description(ensemble)


def audit_answer(member: NativeMember) -> None:
    """Check that a native member, once it is warm, answers as it states. Only its own file can show that."""
    values, votes = member.run(member.example, {})
    with _refusing():
        require_fitting(member, values.shape[1], 1 if votes is None else int(votes.max()) + 1)


def _audit(inventory: Inventory, postponed: tuple[object, ...]) -> None:
    budget = Budget(inventory.size)
    for part in inventory.parts:
        if type(part) in CHECKS and not any(part is other for other in postponed):
            CHECKS[type(part)](part, budget)
    _passed.update(part for part in inventory.parts if isinstance(part, Member))


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    except (Flaw, Unsupported) as flaw:
        raise _refusal(f"{flaw}.") from None
    except VotaryError as error:
        if error.code == "unknown_format":
            raise BuildError(error.message[:300], code="bad_bundle") from None
        raise _refusal(f"its parts do not fit each other. {str(error)[:300]}") from None
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        # `stored.read` trusts its file, so it meets a malformed header with one of Python's own errors.
        raise _refusal("one of its files is malformed.") from error


def _refusal(cause: str) -> BuildError:
    fix = "Copy or build it again. If a fresh one is refused too, use its definition instead."
    return BuildError(f"The bundle fails its audit: {cause} {fix}", code="bad_bundle")
