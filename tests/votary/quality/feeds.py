"""Ensembles whose members each read a column of their own, so that a request can break any one of them."""

from functools import cache

import joblib
import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression, LogisticRegression

from tests.servers import wait_for

NOISE = {"good": 0.35, "fair": 0.5, "poor": 0.6}  # by member and by column


def rows(count, seed, broken=False, target="label"):
    """With `broken`, the column `good` is that of other rows, doubled. The ids are unique to the seed."""
    random = np.random.default_rng(seed)
    truth = random.normal(size=count)
    frame = pd.DataFrame({name: truth + random.normal(0, noise, count) for name, noise in NOISE.items()})
    if broken:
        frame["good"] = 2 * random.permutation(frame["good"])
    targets = {"label": np.where(truth > 0.6, "yes", "no"), "number": truth, "price": np.expm1(truth)}
    return frame.assign(label=targets[target], id=[f"{seed}-{row}" for row in range(count)])


@cache
def members(target="label"):
    train, kind = rows(500, 0, target=target), LogisticRegression if target == "label" else LinearRegression
    return {name: kind().fit(train[[name]], train["label"]) for name in NOISE}


def definition(folder, target="label", **keys):
    """Writes the files, and gives the definition. The members of `price` predict `number`."""
    files = {name: str(folder / f"{name}-{target}.joblib") for name in NOISE}
    for name, model in members("number" if target == "price" else target).items():
        joblib.dump(model, files[name])
    rows(600, 1, target=target).drop(columns="id").to_csv(data := folder / f"{target}.csv", index=False)
    return {"members": files, "data": {"path": str(data), "target": "label"}} | keys


def predict(client, name, frame):
    return client.predict(name, frame.drop(columns="label"), id_column="id")


def label(client, name, frame):
    client.feedback(name, frame[["id", "label"]])


def send(client, name, frame):
    answers = predict(client, name, frame)
    label(client, name, frame)
    return answers


def one(client, name, **options):
    """The reply for one row, which has no id and so is not recorded."""
    return client.predict(name, [dict.fromkeys(NOISE, 0.5)], **options)


def learned(client, name, labels, version=None):
    """Waits until a revision that was fitted to this many labels answers, and gives its entry."""

    def entry():
        found = client.revisions(name, version=version)
        latest = found.revisions[0]
        is_served = one(client, name, version=found.version).revision == latest.revision
        return is_served and latest.labels == labels and latest

    return wait_for(entry)


def problem(client, name):
    return client.ensembles().problems.get(name, "")
