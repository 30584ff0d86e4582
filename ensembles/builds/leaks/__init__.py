"""Data leakage: whether members were trained on the rows of `data`.

`evidence.py` reads what a compiled member holds: its stored rows (`stored_rows.py`) and its trees' leaves
(`leaves.py`). That is sure enough to refuse a build. `too_good.py` reads only scores, and can only warn.
`findings.py` words both.

`fold_checks.py` checks a fold column, and an `oof`. For that, `fold_traces.py` reads the answers of fold
models, `centring.py` reads their scalers, and `splitters.py` looks for the split that fits them.
"""
