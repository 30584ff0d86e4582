"""Reads a member's files and keys into a `MemberRecipe`, under one set of readings."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ensembles.data.schema import Label
from ensembles.members.containers import names_beside
from ensembles.members.evidence import Evidence
from ensembles.members.inputs.dtypes import OWN
from ensembles.members.inputs.dummies import dummies_for
from ensembles.members.inputs.infer import ColumnHints
from ensembles.members.inputs.precision import narrow_dtype_of
from ensembles.members.introspection import is_custom, names_of, width_of
from ensembles.members.member import Loading
from ensembles.members.messages import unusable
from ensembles.members.native import ModelSource
from ensembles.members.readings import BY_DEFAULT, Reading, Readings
from ensembles.members.source import FileSource, MemberFiles, classes_in
from ensembles.members.spec import MemberSpec
from ensembles.members.thread_limits import with_serving_settings

# Keys that say what the user's code did outside the model. Only `expect` can show that one was left out.
_OUTPUTS: list[Reading[str | None]] = [
    Reading(None, "predicts the target itself"),
    Reading("expm1", "predicts log(1 + target)", needs_expect=True),
    Reading("exp", "predicts the target's logarithm", needs_expect=True),
]
_FLOAT64, _FLOAT32 = Reading("float64", "was fed float64"), Reading("float32", "was fed float32")


@dataclass(frozen=True)
class MemberRecipe:
    """Everything about a member that does not come from running it."""

    steps: list[Any]
    hints: ColumnHints
    key: str
    digest: str
    source: ModelSource | None
    classes: Sequence[Label] | None = None
    method: str | None = None  # the one to call, if not the most informative that the model has
    output: str | None = None


def member_key(spec: MemberSpec, loading: Loading) -> str:
    """The hash of a member's files and keys, under which it is stored and found again."""
    classes = loading.digest(spec.classes) if isinstance(spec.classes, str) else spec.classes
    files = [loading.digest(file) for file in (*spec.model_files, *spec.before)]
    keys = [classes, spec.columns or None, spec.key, spec.dummies or None, spec.output, spec.dtype]
    # The other keys count only where they are written, so that stored members keep their hashes.
    others = spec.model_dump(include={"types", "sparse", "rounds", "missing"}, exclude_defaults=True)
    others |= {"expect": loading.digest(spec.expect)} if spec.expect else {}
    others |= {"folds": len(spec.folds)} if spec.folds else {}
    # Writing a default settles a reading, which leaving it out does not.
    others |= {key: True for key in ("before", "dtype") if _writes_default(spec, key)}
    parts = [files, keys, others] if others else [files, keys]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def _writes_default(spec: MemberSpec, key: str) -> bool:
    return key in spec.model_fields_set and getattr(spec, key) == MemberSpec.model_fields[key].default


def given_keys(spec: MemberSpec, files: MemberFiles) -> dict[str, Any]:
    """The member keys that the user wrote, as `Readings.keys`."""
    subjects = {"classes", "columns", "dummies", "output", "dtype", "sparse", "rounds", "missing", "types"}
    keys = spec.model_dump(include=subjects, exclude_unset=True, exclude_none=True)
    if isinstance(spec.classes, str):
        keys["classes"] = classes_in(spec.classes, files)
    if "before" in spec.model_fields_set:
        keys["before"] = ()  # Nothing in the model's own file goes before it unless `before` names that file.
    return keys


def read_recipe(
    spec: MemberSpec,
    key: str,
    files: MemberFiles,
    evidence: Evidence,
    readings: Readings,
    fold: int | None = None,
) -> MemberRecipe:
    """`key` is the `member_key` of `spec`, and `fold` the model's position if its file lists several."""
    columns, classes = tuple(spec.columns) if spec.columns else None, readings.given("classes")
    source = FileSource(spec.path, spec.key, tuple(spec.before), columns, readings={}, fold=fold)
    steps = with_serving_settings(source.steps(files, readings), in_place=True)
    source, saved = replace(source, readings=readings.values()), files.load(spec.path)
    if spec.dummies:
        readings.used_data = True
        dummies = dummies_for(spec.dummies, steps, names_of(steps[0]) or columns, evidence.rows)
        source, steps = replace(source, dummies=dummies), [dummies, *steps]
    trained = getattr(steps[-1], "classes_", ())
    if classes and not isinstance(spec.classes, str) and len(trained) not in (0, len(classes)):
        raise unusable(f"has {len(trained)} classes, and `classes` lists {len(classes)}.", "bad_member_key")
    # With a step in front of the model, `columns` has already been used to name the model's own array.
    in_front = spec.dummies or spec.before or readings.values().get("before")
    named = in_front and names_of(steps[0])
    # A signature describes what the model takes. Custom code in front of it may take other types.
    signature = (
        dict.fromkeys(saved.columns, OWN) if in_front and any(map(is_custom, steps)) else saved.columns
    )
    width = None if columns or spec.key or fold is not None or names_of(steps[0]) else width_of(steps[0])
    if width and (listed := names_beside(saved.model, width, len(trained))):
        readings.note("columns", "takes the columns that its file lists", "the model itself names none")
        columns = tuple(listed)
    hints = ColumnHints(
        columns=None if named else columns,
        rows=evidence.rows,
        signature=signature,
        dtype=read_dtype(steps, readings),
        expected=evidence.expected,
        readings=readings,
        labels=evidence.labels,
        answered=evidence.expect.frame if evidence.expect else None,
    )
    output = spec.output if len(trained) else readings.choose("output", _OUTPUTS, BY_DEFAULT)
    digest = files.digest(spec.path)
    return MemberRecipe(steps, hints, key, digest, source, classes, None, output)


def read_dtype(steps: list[Any], readings: Readings) -> str:
    """The type of float that the first step was fed."""
    shown = steps[0] if narrow_dtype_of(steps[0]) == "float32" else float32_network(steps)
    if shown is not None:
        because = f"its {type(shown).__name__} was fitted on float32"
        return readings.choose("dtype", [_FLOAT32, _FLOAT64], because)
    return readings.choose("dtype", [_FLOAT64, replace(_FLOAT32, needs_expect=True)], BY_DEFAULT)


def float32_network(steps: list[Any]) -> Any:
    """The last step, if it is a perceptron whose weights show that the first step was fed float32.

    These steps hand on the type that they are given, and keep no sign of it themselves.
    """
    *earlier, model = steps
    hands_on = all(type(step).__name__ in ("StandardScaler", "Normalizer") for step in earlier)
    is_network = type(model).__name__ in ("MLPClassifier", "MLPRegressor") and hasattr(model, "coefs_")
    return model if hands_on and is_network and model.coefs_[0].dtype == "float32" else None
