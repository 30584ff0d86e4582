"""Files that hold a dict, a tuple or a list: which entry is the model, and which go before it."""

import re
from dataclasses import replace
from datetime import date
from itertools import permutations
from numbers import Number
from typing import Any

from ensembles.errors import listed, quoted, suggestion
from ensembles.members.inputs.before import names_out
from ensembles.members.introspection import parts, steps_of, width_of
from ensembles.members.libraries import as_estimator
from ensembles.members.messages import unusable
from ensembles.members.readings import Reading, Readings
from ensembles.members.scaling import DOUBT, PROOF, odds_of_raw

MAX_ORDERED = 3  # transformers whose every order is tried

# How an entry beside a model shows that it only records the training, or that code applies it.
_RECORD_NAMES = re.compile(
    r"(?i)param|metric|score|meta|version|config|accura|precision|recall|error|loss|seed|random|time|"
    r"(^|[_ ])(auc|acc|f1|r2|rmse|mse|mae|mape|n|num|rows|count|size|id)($|[_ ])"
)
_STEP_NAMES = re.compile(
    r"(?i)thresh|cut_?off|offset|shift|(^|_)(target|y)_(log|mean|std|scale)|log_?(target|y$)"
)
_STEP_VALUES = re.compile(r"(?i)(np\.)?(log(1p|2|10)?|exp(m1)?|sqrt|box-?cox|yeo-johnson)")


def entries_of(saved: Any) -> dict[str, Any] | None:
    """A container's objects by their keys or positions, as text. None for anything else."""
    if isinstance(saved, dict):
        return {str(key): value for key, value in saved.items()}
    # A list or a named tuple with a `predict` of its own is a model.
    if isinstance(saved, tuple | list) and not hasattr(saved, "predict"):
        return {str(position): value for position, value in enumerate(saved)}
    return None


def is_label_encoder(saved: Any) -> bool:
    return type(saved).__name__ == "LabelEncoder"


def is_transformer(saved: Any) -> bool:
    """A dict of LabelEncoders by column counts as one. A lone LabelEncoder does not know its column."""
    if isinstance(saved, dict):
        return bool(saved) and all(map(is_label_encoder, saved.values()))
    transforms = hasattr(saved, "transform") and not hasattr(saved, "predict") and not hasattr(saved, "iloc")
    return transforms and not is_label_encoder(saved) and not isinstance(saved, type)


def model_in(saved: Any, key: str | None, readings: Readings) -> Any:
    """The object that `key` names. Without `key`, the file must show which one is meant."""
    entries, kind = entries_of(saved), type(saved).__name__
    if entries is None:
        if key is not None:
            raise unusable(f"holds a {kind}, not a dict or a tuple. Remove `key`.", "bad_member_key")
        return saved
    if key is not None:
        if key not in entries:
            raise unusable(
                f"has no key {quoted(key)} in its file. {suggestion(key, entries)}", "bad_member_key"
            )
        return entries[key]
    models = [key for key, value in entries.items() if hasattr(value, "predict")]
    if not (readings.given("key") or (models and readings.has_expect)):
        _require_one_plain_model(entries, models, kind)
    each = [Reading(key, f"is the entry {quoted(key)} of its file") for key in models]
    return entries[readings.choose("key", each, "no other entry predicts" if len(models) == 1 else None)]


def folds_in(saved: Any, key: str | None) -> list[Any]:
    """The fold models that a file lists, by themselves or under `key`. Each may be a container of its own."""
    listing = saved if key is None else model_in(saved, key, Readings())
    listing = getattr(listing, "boosters", listing)  # as LightGBM's `cv` returns them
    found = list((entries_of(listing) or {}).values())
    holds_models = (
        any(hasattr(each, "predict") for each in (entries_of(f) or {"": f}).values()) for f in found
    )
    return found if all(holds_models) else []


def with_one_fold(saved: Any, key: str | None, fold: int) -> tuple[Any, str | None]:
    """The file as it would be with only this fold's model, and that model's key there."""
    model = folds_in(saved, key)[fold]
    if key is None:
        return model, None
    others = {name: entry for name, entry in (entries_of(saved) or {}).items() if name != key}
    if entries_of(model) is None:
        return (others | {key: model}, key) if isinstance(saved, dict) else _replaced(saved, int(key), model)
    if beside := [name for name, entry in others.items() if is_transformer(entry)]:
        raise unusable(
            f"has transformers both beside its folds ({listed(beside)}) and inside each. Save each fold as "
            "one Pipeline."
        )
    return model, None


def _replaced(saved: Any, position: int, model: Any) -> tuple[Any, str]:
    return (*saved[:position], model, *saved[position + 1 :]), str(position)


def _require_one_plain_model(entries: dict[str, Any], models: list[str], kind: str) -> None:
    holds = f"is a file that holds a {kind}, with the keys {listed(entries)}."
    if len(models) != 1:
        fix = "Name the model's with `key`." if models else "No entry predicts. Save the fitted model itself."
        fix += " The models of a cross-validation go in `folds`." * (len(models) == len(entries) > 1)
        raise unusable(f"{holds} {fix}", "missing_key")
    if others := [key for key, value in entries.items() if key not in models and _may_be_applied(key, value)]:
        raise unusable(
            f"{holds} Your code may apply {listed(others)} by hand, which Votary would not do. To serve the "
            f"model without that, add `key: {models[0]}`.",
            "missing_key",
        )


def _may_be_applied(key: str, value: Any) -> bool:
    """Whether an entry could be a step, such as a mean or a threshold, and not a record of the training."""
    if is_transformer(value) or is_label_encoder(value) or isinstance(value, date | None):
        return False
    if isinstance(value, str):
        return bool(_STEP_VALUES.fullmatch(value))
    if isinstance(value, Number):
        return bool(_STEP_NAMES.search(key)) or not _RECORD_NAMES.search(key)
    if isinstance(value, dict):
        return not _RECORD_NAMES.search(key) or _holds_a_step(value)
    return not _is_list_of_text(value)


def _holds_a_step(record: dict[Any, Any]) -> bool:
    """Hyperparameters and metrics have too many names to list, so here a step must look like one."""
    return any(
        is_transformer(value)
        or (isinstance(value, dict) and _holds_a_step(value))
        or (isinstance(value, str) and _STEP_VALUES.fullmatch(value))
        or (isinstance(value, Number) and _STEP_NAMES.search(str(key)))
        for key, value in record.items()
    )


def _is_list_of_text(value: Any) -> bool:
    is_list = isinstance(value, list | tuple) or getattr(value, "ndim", 0) == 1
    return is_list and all(isinstance(item, str) for item in value)


def transformers_beside(model: Any, saved: Any, file: str, readings: Readings) -> list[Any]:
    """The transformers in a model's own file that go before it, when the member has no `before`."""
    entries = entries_of(saved) or {}
    # A pickle keeps identity, which shows the transformers that the model's own Pipeline already applies.
    applied = set(map(id, parts(steps_of(model)[:-1])))
    keys = tuple(
        key
        for key, value in entries.items()
        if is_transformer(value) and not applied.issuperset(map(id, steps_of(value)))
    )
    if not keys:
        return []
    # Without its scaler a model still answers, and does well on `data` that is already scaled. So only
    # `expect` or the model's own values can show that there is none.
    shown = {key: quoted(key) if isinstance(saved, dict) else type(entries[key]).__name__ for key in keys}
    none: tuple[str, ...] = ()
    alone = Reading(
        none, f"was trained without its file's {', '.join(shown.values())}", "`before: []`", needs_expect=True
    )
    behind = [
        Reading(
            order,
            f"was trained behind its file's {', then '.join(shown[key] for key in order)}",
            f"`before: [{file}]`" if order == keys else "`before`, with a file for each in that order",
        )
        for order in (permutations(keys) if len(keys) <= MAX_ORDERED else [keys])
    ]
    odds = odds_of_raw(entries[keys[0]], as_estimator(steps_of(model)[0])) if len(keys) == 1 else 0
    if odds > PROOF:
        why = f"it learned values like those that its file's {shown[keys[0]]} takes, not those it gives"
        ways = [replace(alone, needs_expect=False), *behind]
        chosen = readings.choose("before", ways, why)
    elif odds > DOUBT:
        chosen = readings.choose("before", [*behind, alone])
    elif isinstance(saved, dict):
        fits = len(keys) == 1 and _makes_columns_of(entries[keys[0]], model)
        because = "it makes as many new columns as the model takes" if fits else None
        chosen = readings.choose("before", [*behind, alone], because)
    elif len(keys) == 1 or saved[-1] is model:
        chosen = readings.choose(
            "before", [*behind, alone], "the file holds them in this order", doubtful=True
        )
    else:
        chosen = readings.choose("before", [*behind, *[alone] * readings.has_expect])
    return [entries[key] for key in chosen]


def _makes_columns_of(transformer: Any, model: Any) -> bool:
    """Whether the model fits the transformer's output and not its input, as it does behind a vectoriser."""
    width = width_of(as_estimator(steps_of(model)[0]))
    return len(names_out(transformer) or ()) == width != width_of(steps_of(transformer)[0])


def names_beside(saved: Any, width: int, classes: int) -> list[str] | None:
    """The list in a model's own file that names the `width` columns of its bare array, if there is one."""
    found = []
    for key, value in (entries_of(saved) or {}).items():
        # In a tuple, such a list could also name the classes.
        is_meant = width != classes if key.isdigit() else re.search(r"(?i)feat|col|input|predictor", key)
        if is_meant and _is_list_of_text(value) and len(set(value)) == len(value) == width:
            found.append(list(map(str, value)))
    return found[0] if len(found) == 1 else None
