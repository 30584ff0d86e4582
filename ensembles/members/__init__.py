"""Saved models as members: read the file, find what it takes and gives, and compile what can be compiled.

`load` leads through those stages. `formats` reads files, `inputs` finds a model's columns, and `libraries`
holds whatever is particular to one training library.

Importing this package registers the stored members. It imports no training library, and not pandas.
"""

from ensembles.members.compiled import CompiledMember
from ensembles.members.folds import Folded
from ensembles.members.load import load_member, member_of
from ensembles.members.load_folds import load_folds
from ensembles.members.member import Loading, Member, Output
from ensembles.members.native import NativeMember
from ensembles.members.recipe import member_key

__all__ = [
    "CompiledMember",
    "Folded",
    "Loading",
    "Member",
    "NativeMember",
    "Output",
    "load_folds",
    "load_member",
    "member_key",
    "member_of",
]
