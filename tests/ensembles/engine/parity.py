"""Holds a compiled member to its original, on rows that the build's own check never saw."""

import contextlib

import numpy as np
import pandas as pd

from ensembles.data.from_frames import as_table
from ensembles.errors import InputError
from ensembles.members import member_of
from ensembles.members.thread_limits import quietly

METHODS = {"probabilities": "predict_proba", "scores": "decision_function", "numbers": "predict"}


def assert_compiles(model, rows, **options):
    member = member_of("model", model, **options)
    assert member.compiled, member.why
    assert_same_answers(member, model, rows)
    return member


def assert_same_answers(member, model, rows, tolerance=1e-6):
    """The same values and labels, in a batch and one by one, and the same refusals."""
    table = as_table(member.schema, rows)
    take = rows.iloc if hasattr(rows, "iloc") else rows
    singles, refused = {}, []
    for i in range(len(table)):
        try:
            singles[i] = member.run(table[i : i + 1], {})
        except InputError:
            refused.append(i)
    assert singles, "every row was refused"
    kept = np.array(list(singles))
    if member.compiled:
        kept = kept[~member.program.ambiguous(table[kept])]
        if not len(kept):  # every row has equally distant neighbours
            return
    with quietly():
        for i in refused[:: len(refused) // 4 + 1]:
            with contextlib.suppress(ValueError, TypeError, IndexError):
                assert pd.isna(model.predict(take[i : i + 1])).all(), f"only the original answers row {i}"
        labels = np.ravel(model.predict(take[kept]))
        expected = getattr(model, METHODS[member.gives])(take[kept]) if member.gives in METHODS else None
    for outputs in [member.run(table[kept], {})], [singles[i] for i in kept]:
        if expected is not None:
            values = np.concatenate([output.values for output in outputs])
            scale = 1 if member.gives == "probabilities" else np.nanmedian(np.abs(expected))
            np.testing.assert_allclose(values, expected.reshape(len(kept), -1), tolerance, tolerance * scale)
        if not member.is_regression:
            votes = np.concatenate([o.values.argmax(axis=1) if o.votes is None else o.votes for o in outputs])
            assert [member.classes[vote] for vote in votes] == labels.tolist()
