"""New `data` that records a dtype reaches the members that were built without that record."""

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from ensembles.builds.versions import build_manifest, open_manifest
from ensembles.definition.model import parse_definition
from ensembles.files import Files
from ensembles.members import Loading
from tests.ensembles.members.notebook import saved


def test_a_recorded_dtype_rebuilds_just_the_members_that_take_its_column(tmp_path):
    rows = pd.DataFrame({"count": np.arange(1, 101, dtype="int8"), "fee": np.linspace(0, 1, 100)})
    table = rows.assign(y=np.square(rows["count"]) + 100 * rows["fee"])  # Squares overflow in int8.
    square = make_pipeline(FunctionTransformer(np.square), Ridge()).fit(rows[["count"]], table["y"])
    fee = Ridge().fit(rows[["fee"]], table["y"])
    loading = Loading(Files(tmp_path / "files"))
    models = {"square": square, "fee": fee}
    members = {name: loading.files.add(tmp_path / saved(tmp_path, m, name)) for name, m in models.items()}

    def with_data(frame, live):
        frame.to_parquet(tmp_path / "data.parquet")
        data, steps = {"path": loading.files.add(tmp_path / "data.parquet"), "target": "y"}, []
        definition = parse_definition({"members": members, "data": data, "allow": ["weak_member"]})
        manifest = build_manifest(definition, loading, live=live, progress=steps.append)
        return manifest, [step for step in steps if step.startswith("Building")]

    first = build_manifest(parse_definition({"members": members}), loading)
    second, built = with_data(table.astype({"count": "int64"}), first)
    assert not built
    third, built = with_data(table, second)
    assert built == ['Building member "square"']
    expected = (square.predict(rows[["count"]]) + fee.predict(rows[["fee"]])) / 2
    np.testing.assert_allclose(open_manifest(third, loading).predict(rows.to_dict("records")), expected, 1e-4)
