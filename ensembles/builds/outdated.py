"""Finds the stored members that earlier code may have read wrongly.

Such a member goes on answering as it did, until its definition is applied again. Each rule below stands for a
fix, and names as few members as it safely can: building one again needs its library, and may need a new key.
"""

import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from ensembles.combiners.stack import Stack
from ensembles.data.table import Floats
from ensembles.definition.model import Definition
from ensembles.engine.steps.compose import Piped
from ensembles.ensemble import Ensemble, Nested
from ensembles.members.compiled import CompiledMember
from ensembles.members.folds import Folded
from ensembles.members.formats.excerpts import Excerpt
from ensembles.members.formats.origins import CATBOOST, LIGHTGBM, SCIKIT_LEARN, XGBOOST, installed, release
from ensembles.members.formats.proven import unproven
from ensembles.members.member import REVISION, Loading, Member
from ensembles.members.native import NativeMember
from ensembles.members.other_versions import STACK
from ensembles.members.spec import MemberSpec

_BOOSTERS = {"xgboost", "lightgbm", "catboost"}
_LIBRARIES = {"sklearn", "_loss", "numpy", "scipy", "pandas", "pyarrow", "joblib", *_BOOSTERS}
_LIBRARIES |= {"__builtin__", "copy_reg", *sys.stdlib_module_names}

# The classes that load across these versions of scikit-learn, and then answer differently.
_CHANGED_IN = {
    (1, 4): ("DecisionTreeClassifier", "ExtraTreeClassifier"),
    (1, 5): ("TfidfTransformer", "PLSRegression"),
    (1, 6): ("AdaBoostClassifier",),
    (1, 8): ("LogisticRegression", "GaussianProcessClassifier", "MaxAbsScaler"),
    (1, 10): ("CalibratedClassifierCV",),
}
_PLAIN_OBJECTIVES = {"reg:squarederror", "reg:absoluteerror", "binary:logistic", "multi:softprob"}
_PLAIN_LOSSES = '"loss_function":{"type":"(RMSE|MAE|MAPE|Quantile|Huber|Logloss|CrossEntropy|MultiClass)"'
# What stands before and after a string in each of pickle's protocols, and in the JSON of skops.
_STRING_START, _STRING_END = r'(?s)(\x8c.|X.{4}|V|")', r"[\x94\x95qr\n\\]"


@dataclass(frozen=True)
class _Stored:
    member: Member
    spec: MemberSpec
    excerpt: Callable[[str], list[Excerpt]]

    @cached_property
    def files(self) -> list[Excerpt]:
        """Of `path` and `before`, without any that is missing. They are read only if a rule needs them."""
        return [each for file in (*self.spec.model_files, *self.spec.before) for each in self.excerpt(file)]

    def mentions(self, *patterns: str) -> bool:
        return any(file.mentions(*patterns) for file in self.files)

    def uses(self, library: str, type_prefix: str) -> bool:
        return self.member.type.startswith(type_prefix) or any(library in file.origins for file in self.files)


def _other_version(stored: _Stored) -> bool:
    """The version that built it was not recorded, so the installed one stands in."""
    for file in stored.files:
        for library, origin in file.origins.items():
            if not origin.is_other:
                continue
            current = str(installed(library))
            older, newer = sorted([release(origin.version), release(current)])
            changed = [name for at, names in _CHANGED_IN.items() if older < at <= newer for name in names]
            if unproven(origin, current) or (
                library == SCIKIT_LEARN and (older < (1, 2) or file.mentions(*changed))
            ):
                return True
    return False


def _column_types(stored: _Stored) -> bool:
    for column in stored.member.schema.inputs:
        huge = any(not isinstance(value, str) and abs(value) >= 2**53 for value in column.categories)
        if huge or column.kind == "any" or (column.kind == "category" and not column.categories):
            return True
    has_own_code = not stored.files or any(file.packages - _LIBRARIES for file in stored.files)
    return not stored.member.compiled and has_own_code


def _interval_dummies(stored: _Stored) -> bool:
    columns = (column for column in stored.member.schema.inputs if column.name in stored.spec.dummies)
    return any(str(value).startswith(("(", "[")) for column in columns for value in column.categories)


def _xgboost(stored: _Stored) -> bool:
    """Only a plain model is certain: it was trained on a frame of numbers, or is fed by its own Pipeline."""
    if not stored.uses(XGBOOST, "XGB"):
        return False
    member, spec = stored.member, stored.spec
    kinds = [file.origins[XGBOOST].kinds for file in stored.files if XGBOOST in file.origins]
    if not kinds or not all(each <= _PLAIN_OBJECTIVES for each in kinds):
        return True
    softmax_of_two = "multi:softprob" in kinds[0] and len(member.classes or ()) == 2
    several_targets = stored.mentions(r'(?s)num_target(":\s*"|SL\x00{7}.)([2-9]|1\d)')
    is_unnamed = member.schema.positional or bool(spec.columns)
    return softmax_of_two or several_targets or is_unnamed or bool(spec.before) or not member.compiled


def _lightgbm(stored: _Stored) -> bool:
    member = stored.member
    lost_names = member.schema.positional and not stored.mentions("feature_names=Column_0")
    has_categories = stored.mentions(r"pandas_categorical:\[\[") or not stored.files
    return stored.uses(LIGHTGBM, "LGBM") and (lost_names or has_categories or not member.compiled)


def _catboost(stored: _Stored) -> bool:
    return stored.uses(CATBOOST, "CatBoost") and not stored.mentions(_PLAIN_LOSSES)


def _onnx(stored: _Stored) -> bool:
    """A graph with one of ONNX's classifier operators says that it classifies."""
    return stored.member.type == "ONNX" and not (stored.member.is_regression or stored.mentions("Classifier"))


def _float32_scaler(stored: _Stored) -> bool:
    return stored.spec.dtype == "float32" and stored.mentions("StandardScaler")


def _projection(stored: _Stored) -> bool:
    """Other trees cut between two training values, so a projection's last bit does not matter to them."""
    projects = stored.mentions("PCA", "TruncatedSVD", "LinearDiscriminantAnalysis")
    return projects and stored.mentions("HistGradientBoosting", "KBinsDiscretizer", "QuantileTransformer")


def _narrow_floats(stored: _Stored) -> bool:
    """A column's width matters only at a threshold, and the thresholds of a compiled member hint at it."""
    member = stored.member
    if stored.spec.dtype == "float32":
        return False
    if not isinstance(member, CompiledMember):
        return stored.mentions("HistGradientBoosting", "KBinsDiscretizer", "Tree(Classifier|Regressor)")
    has_steps = stored.mentions("Scaler", "Transformer", "Discretizer")
    # The other trees round their rows to float32 themselves.
    if not (has_steps or stored.uses(LIGHTGBM, "LGBM") or stored.mentions("HistGradientBoosting")):
        return False
    thresholds = Piped(member.program.steps, member.program.model).thresholds()
    return any(_may_be_of_float32(cuts, is_exact=not has_steps) for cuts in thresholds.values())


def _may_be_of_float32(cuts: Floats, *, is_exact: bool) -> bool:
    """Whether a column's cuts have the few bits of a float32, or are nearly but not quite short decimals."""
    cuts = cuts[np.isfinite(cuts)]
    cuts = cuts[np.abs(2 * cuts - np.round(2 * cuts)) > 1e-4]  # Integers are cut at halves.
    bits = np.frexp(cuts)[0] * 2.0**28
    errors = np.abs(np.array([float(f"{cut:.5g}") for cut in cuts.tolist()]) / cuts - 1)
    suspect = (np.abs(bits - bits.round()) < 1e-6) | (errors < 2e-7) & (not is_exact)
    return bool((suspect & (errors > 1e-12)).sum() > len(cuts) / 4)


def _neighbours(stored: _Stored) -> bool:
    """A native member's model may be compiled, behind a step that is not."""
    member = stored.member
    is_compiled = member.compiled or (isinstance(member, NativeMember) and member.back is not None)
    return is_compiled and stored.mentions("KNeighbors")


def _mixed_keys(stored: _Stored) -> bool:
    """A DictVectorizer names a category's column "key=category", and a column of numbers by the key alone."""
    member = stored.member
    if not (isinstance(member, NativeMember) and member.feed.form == "records"):
        return False
    keys = [column.name for column in member.schema.inputs if column.kind == "category"]
    # Some formats escape other characters, so a search could miss a key that has one.
    is_plain = all(re.fullmatch(r"[\w .:/-]+", key, re.ASCII) for key in keys)
    whole_string = rf"{_STRING_START}({'|'.join(map(re.escape, keys))}){_STRING_END}"
    return bool(keys) and (not is_plain or not stored.files or stored.mentions(whole_string))


def _nan_in_dicts(stored: _Stored) -> bool:
    """A missing value was taken for an absent key. Few of scikit-learn's models would have taken NaN."""
    member = stored.member
    is_native = isinstance(member, NativeMember) and member.feed.form == "records"
    inputs = [column for column in member.schema.inputs if is_native or column.optional]
    if not any(column.kind != "category" for column in inputs):  # `_mixed_keys` finds NaN in a key of text
        return False
    is_plain = stored.files and all(file.packages <= _LIBRARIES - _BOOSTERS for file in stored.files)
    takes_nan = "HistGradientBoosting", "Tree(Classifier|Regressor)", "Imputer", "MissingIndicator"
    is_booster = member.type.startswith(("XGB", "LGBM", "CatBoost"))
    return is_booster or not is_plain or stored.mentions(*takes_nan, "FunctionTransformer")


def _blank_categories(stored: _Stored) -> bool:
    """Blank text was taken for a missing value. CatBoost refuses those, so only an imputer hid the fault."""
    inputs = stored.member.schema.inputs
    unlisted = any(i.kind == "category" and not (i.categories or i.verbatim) for i in inputs)
    return unlisted and stored.uses(CATBOOST, "CatBoost") and stored.mentions("Imputer")


class _Fix(NamedTuple):
    revision: int  # the first that has it
    affects: Callable[[_Stored], bool]
    subject: str


_FIXES = (
    _Fix(1, _other_version, "its file is from another version of its library"),
    _Fix(1, _catboost, "CatBoost's loss function"),
    _Fix(1, _xgboost, "XGBoost's sparse input, categories or objective"),
    _Fix(1, _lightgbm, "LightGBM's columns or objective"),
    _Fix(1, _onnx, "the meaning of an ONNX output"),
    _Fix(1, _column_types, "the types of its columns"),
    _Fix(1, _interval_dummies, "the dummies of intervals"),
    _Fix(1, _float32_scaler, "a StandardScaler on float32"),
    _Fix(1, _neighbours, "the choice among equally distant neighbours"),
    _Fix(1, _projection, "a projection in front of bins or histogram trees"),
    _Fix(1, _narrow_floats, "a column that was float32"),
    _Fix(2, _mixed_keys, "a key of a DictVectorizer that held both numbers and text"),
    _Fix(2, _blank_categories, "blank text as one of CatBoost's categories"),
    _Fix(3, _nan_in_dicts, "a missing value in front of a DictVectorizer"),
)


class Outdated(NamedTuple):
    name: str  # as a message shows it
    subject: str  # what may have been read wrongly
    key: str  # of the ensemble's own member that is it, or holds it


def outdated_in(ensemble: Ensemble, definition: Definition, loading: Loading) -> Iterator[Outdated]:
    """`ensemble` was built from `definition`."""

    @lru_cache(maxsize=4)
    def excerpt(file: str) -> list[Excerpt]:
        try:
            return [Excerpt.of(loading.path(file))]
        except Exception:  # A compiled member answers without its file, so no fault in that may stop it.
            return []

    def subject_of(member: Member, spec: MemberSpec) -> str | None:
        if member.revision >= REVISION:
            return None
        models = [
            _Stored(m, spec, excerpt) for m in (member.models if isinstance(member, Folded) else [member])
        ]
        fixes = (fix for fix in _FIXES if member.revision < fix.revision)
        return next((fix.subject for fix in fixes if any(map(fix.affects, models))), None)

    for name, member in zip(ensemble.names, ensemble.members, strict=True):
        spec = definition.from_ or definition.members[name]
        if isinstance(spec, Definition):
            assert isinstance(member, Nested)
            for inner in outdated_in(member.ensemble, spec, loading):
                yield Outdated(f"{name}/{inner.name}", inner.subject, member.key)
        elif subject := subject_of(member, spec):
            yield Outdated("from" if definition.from_ else name, subject, member.key)
            if definition.from_:  # all its learners are built again together
                break
    model = definition.combiner and definition.combiner.fitted_model
    if model and isinstance(ensemble.combiner, Stack):
        meta = ensemble.combiner.meta.members[0]
        if subject := subject_of(meta, MemberSpec(path=model)):
            yield Outdated(STACK, subject, meta.key)
