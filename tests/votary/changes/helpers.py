"""Tiny members, the answers that scikit-learn gives for them, and steady traffic."""

import io
import threading
import time
from contextlib import contextmanager
from copy import deepcopy
from functools import cache

import httpx
import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from tests.servers import ROW, fitted


@cache
def model(number):
    """A different model for each number."""
    if number == 0:
        return fitted(LogisticRegression())
    other = deepcopy(model(0))
    other[-1].intercept_ += np.sin(number)
    return other


def saved(what):
    joblib.dump(model(what) if isinstance(what, int) else what, file := io.BytesIO())
    return file.getvalue()


@cache
def _chance(number):
    return model(number).predict_proba(pd.DataFrame([ROW]))[0, 1]


def vote(*numbers, weights=None):
    """The probability of "yes" for ROW in a soft vote of these models."""
    return pytest.approx(np.average([_chance(number) for number in numbers], weights=weights), abs=1e-12)


def chance(reply):
    return reply["predictions"][0]["probabilities"]["yes"]


def live(server, name):
    reply = server.predict(name)
    return reply["version"], chance(reply)


def ok(reply):
    assert reply.status_code == 200, reply.text
    return reply.json()


def refusal(reply):
    return reply.status_code, reply.json().get("code")


def upload(server, content):
    return ok(server.admin.post("/v1/files", content=content))["file"]


def create(server, name, **keys):
    """An ensemble of the models 0 and 1, as the members `a` and `b`."""
    members = {"a": upload(server, saved(0)), "b": upload(server, saved(1))}
    return ok(server.admin.put(f"/v1/ensembles/{name}", json={"members": members, **keys}))


def swap(server, name, member, what, fields=None, headers=None, **params):
    file = ("new.joblib", what if isinstance(what, bytes) else saved(what))
    path = f"/v1/ensembles/{name}/members/{member}"
    return server.admin.put(path, files={"file": file}, data=fields, params=params, headers=headers)


def rollback(server, name, version=None):
    return server.admin.post(f"/v1/ensembles/{name}/rollback", json=version and {"version": version})


def write_folder(folder, a=0, b=1, more="", name="e"):
    """Write only the files that differ, as an editor would."""
    folder.mkdir(exist_ok=True)
    definition = f"members:\n  a: {name}-a.joblib\n  b: {name}-b.joblib\n{more}".encode()
    for file, content in (("-a.joblib", saved(a)), ("-b.joblib", saved(b)), (".yaml", definition)):
        path = folder / f"{name}{file}"
        if not path.exists() or path.read_bytes() != content:
            path.write_bytes(content)
    return folder


def problems(server):
    return ok(server.admin.get("/v1/ensembles"))["problems"]


@contextmanager
def traffic(name, *servers):
    """Predict throughout the block, and yield each reply's (version, probability). No request may fail."""
    answers, failures, stop = [], [], threading.Event()

    def predict(server):
        with httpx.Client(base_url=server.url, timeout=60, trust_env=False, verify=False) as client:
            while not stop.is_set():
                # A new connection now and then, so that every worker gets a share.
                headers = {"connection": "close"} if len(answers) % 10 == 0 else {}
                try:
                    reply = ok(
                        client.post(f"/v1/ensembles/{name}/predict", json={"rows": [ROW]}, headers=headers)
                    )
                    answers.append((reply["version"], chance(reply)))
                except (AssertionError, httpx.HTTPError) as error:
                    failures.append(error)
                time.sleep(0.01)

    threads = [threading.Thread(target=predict, args=(server,)) for server in servers]
    for thread in threads:
        thread.start()
    try:
        yield answers
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    assert not failures
    assert answers
