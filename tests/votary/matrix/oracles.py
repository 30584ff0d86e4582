"""What each ensemble should answer, worked out from its fitted models.

An oracle takes a `Trained` and some rows. It gives a frame with the columns of a table reply: `prediction`,
`probability_<class>` and `vote_<member>`. A vote is None where the member does not run.
"""

import json

import numpy as np
import pandas as pd


def label_text(label):
    return label if isinstance(label, str) else json.dumps(label)


def mean(trained, rows, weights=None, min_share=None, threshold=None):
    votes = trained.call("predict", rows)
    if trained.classes is None:
        return _answers(np.mean(list(votes.values()), axis=0), {}, votes)
    shares = np.average(list(trained.call("predict_proba", rows).values()), axis=0, weights=weights)
    answers = _classified(trained, shares, votes)
    if min_share:
        answers.loc[shares.max(axis=1) <= min_share, "prediction"] = None
    if threshold:
        answers["prediction"] = [trained.classes[int(share >= threshold)] for share in shares[:, 1]]
    return answers


def median(trained, rows):
    votes = trained.call("predict", rows)
    return _answers(np.median(list(votes.values()), axis=0), {}, votes)


def majority(trained, rows, by_confidence=False):
    probabilities = np.array(list(trained.call("predict_proba", rows).values()))
    top = probabilities.max(axis=2, keepdims=True)
    tallies = ((probabilities == top) * (top if by_confidence else 1)).sum(axis=0)
    return _classified(trained, tallies / tallies.sum(axis=1, keepdims=True), trained.call("predict", rows))


def cascade(trained, rows, at):
    first, second = trained.call("predict_proba", rows).values()
    sure, votes = first.max(axis=1) >= at, trained.call("predict", rows)
    last = list(votes)[1]
    votes[last] = np.where(sure, None, votes[last])
    return _classified(trained, np.where(sure[:, None], first, second), votes)


def nested(trained, rows, inner):
    probabilities, votes = trained.call("predict_proba", rows), trained.call("predict", rows)
    probabilities["inner"] = np.mean([probabilities.pop(name) for name in inner], axis=0)
    votes["inner"] = np.array(trained.classes)[probabilities["inner"].argmax(axis=1)]
    shares = np.mean(list(probabilities.values()), axis=0)
    return _classified(trained, shares, {name: votes[name] for name in probabilities})


def opened(trained, rows):
    (whole,) = trained.models.values()
    votes = {name: whole.classes_[learner.predict(rows)] for name, learner in whole.named_estimators_.items()}
    return _classified(trained, whole.predict_proba(rows), votes)


def learned(trained, rows):
    """No other program learns the same combiner, so the library gives the blend and says which members ran.

    The library's own tests hold its combiners to their formulas. The votes are the models' own.
    """
    ran = [explanation["members"] for explanation in trained.library.explain(rows)]
    votes = {
        name: np.where([name in members for members in ran], own, None)
        for name, own in trained.call("predict", rows).items()
    }
    return _classified(trained, trained.library.predict_proba(rows), votes)


def stepped(trained, rows):
    """As `learned`: the library gives what the steps after the combiner learned to."""
    library = trained.library
    answers = _classified(trained, library.predict_proba(rows), trained.call("predict", rows))
    answers["prediction"] = pd.Series(library.predict(rows), dtype=object)
    return answers.assign(set=library.predict_set(rows)) if "coverage" in trained.kind.keys else answers


def logged(trained, rows):
    votes = trained.call("predict", rows)
    answers = _answers(np.expm1(np.mean(list(votes.values()), axis=0)).clip(min=0), {}, votes)
    lower, upper = trained.library.predict_interval(rows).T
    return answers.assign(lower=lower, upper=upper)


def _classified(trained, shares, votes):
    predictions = [trained.classes[index] for index in shares.argmax(axis=1)]
    return _answers(predictions, dict(zip(trained.classes, shares.T, strict=True)), votes)


def _answers(predictions, probabilities, votes):
    columns = {"prediction": predictions}
    columns |= {f"probability_{label_text(label)}": values for label, values in probabilities.items()}
    columns |= {f"vote_{name}": values for name, values in votes.items()}
    return pd.DataFrame({name: np.asarray(values).tolist() for name, values in columns.items()}, dtype=object)
