"""A gate, or mixture of experts: the members' weights depend on the row.

A small classifier, the selector, gives each row a probability for each region of the input space. Each region
has its own weights for the members.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from ensembles.combiners.combiner import Combiner, CombinerOptions, Weighing
from ensembles.combiners.fit_data import SEED, FitData, sample_rows
from ensembles.combiners.learners import as_codes, compiled, input_encoders
from ensembles.combiners.panel import Panel, Roster
from ensembles.data.schema import Schema
from ensembles.data.table import Floats, Table
from ensembles.errors import BuildError
from ensembles.flaws import require, require_shape
from ensembles.members.member import Member
from ensembles.members.thread_limits import quiet_single_thread
from ensembles.stored import stored

Kind = Literal["linear", "clusters", "neighbours"]

MAX_ROWS = 20_000
MAX_CLUSTERS = 16
MAX_PATTERNS = 64
NEIGHBOURS = 25
# The inverse temperatures that are tried for the softmax from expected losses to weights.
SHARPNESSES = np.array([0.0, *np.geomspace(0.25, 64, 9)])


@stored("gate")
@dataclass(frozen=True, eq=False)
class Gate(Combiner):
    inputs: Schema
    coded: Schema  # the same columns as the selector reads them, with each category as its code
    selector: Member  # gives each row a probability for each region
    merits: Floats | None  # log-weights, as regions by members; None if each region is simply one member
    top: int | None

    @property
    def models(self) -> tuple[Member, ...]:
        return (self.selector,)

    def weigh(self, panel: Panel) -> Weighing:
        table = panel.outputs.table.to(self.inputs)
        seen = Table(self.coded, table.values, table.words).to(self.selector.schema)
        weights = self.selector.run(seen, {}).values
        if not math.isfinite(weights.sum()):
            # A row so far from every region that its distances overflow belongs equally to all.
            weights = np.where(np.isfinite(weights).all(axis=1, keepdims=True), weights, 1 / weights.shape[1])
        if self.merits is not None:
            weights = _softmax(np.einsum("ir,rm->im", weights, self.merits))
        if self.top is None:
            panel.ask_all()
            return Weighing.by_row(weights)
        chosen = (-weights).argsort(axis=1, kind="stable").argsort(axis=1) < self.top
        for m in np.flatnonzero(chosen.any(axis=0)).tolist():
            panel.ask(m, chosen[:, m].nonzero()[0])
        return Weighing.by_row(weights * chosen)

    def describe(self, names: Sequence[str], weighing: Weighing | None) -> dict[str, Any]:
        if weighing is None:
            return {}
        return {"weights": dict(zip(names, weighing.shares.mean(axis=0).tolist(), strict=True))}

    def audit(self, roster: Roster, schema: Schema) -> None:
        self.inputs.locate(schema.names)
        require(self.coded.key == Schema(as_codes(self.inputs)).key, "a gate's columns are not its inputs")
        # A kernel reads its answers as the weights, and only a compiled model's width can be known here.
        require(self.selector.compiled, "a gate's selector is not compiled")
        require(self.selector.gives == "probabilities", "a gate's selector gives no probabilities")
        self.selector.schema.locate(self.coded.names)
        regions = len(self.selector.classes or ())
        if self.merits is None:
            require(regions == len(roster), "a gate's regions are not its members")
        else:
            require_shape(self.merits, (regions, len(roster)), "a gate's weights")
        require(self.top is None or self.top > 0, "a gate chooses no member")


class GateOptions(CombinerOptions):
    kind: Literal["gate"]
    gate: Kind = "linear"
    top: Annotated[int, Field(ge=1)] | None = None

    @property
    def learns(self) -> bool:
        return True

    @property
    def reads_inputs(self) -> bool:
        return True

    def check_names(self, names: Sequence[str]) -> None:
        if self.top and self.top > len(names):
            raise ValueError(f"`top` is {self.top}, but there are only {len(names)} members. Lower it.")

    def check(self, fit_data: FitData) -> None:
        fit_data.require_labels("A gate")
        fit_data.roster.require_probabilities(range(len(fit_data.roster)), "a gate")
        if len(fit_data.roster) < 2:
            raise BuildError("A gate chooses among members, and there is only one. Add one, or use a vote.")

    def learn(self, fit_data: FitData) -> Gate:
        from sklearn.compose import ColumnTransformer
        from sklearn.pipeline import make_pipeline

        if len(fit_data) > MAX_ROWS:
            fit_data = fit_data[sample_rows(len(fit_data), MAX_ROWS)]
        table = fit_data.outputs.table.to(fit_data.schema)
        coded = Table(Schema(as_codes(fit_data.schema)), table.values, table.words)
        with quiet_single_thread(reproducible=True):
            encoder = ColumnTransformer(input_encoders(table), sparse_threshold=0)
            model, merits = _LEARNERS[self.gate](encoder.fit_transform(coded.to_frame()), fit_data)
        selector = compiled("(gate)", make_pipeline(encoder, model), coded)
        return Gate(fit_data.schema, coded.schema, selector, merits, self.top)


def _softmax(merits: Floats) -> Floats:
    odds = np.exp(merits - merits.max(axis=1, keepdims=True))
    shares: Floats = odds / odds.sum(axis=1, keepdims=True)
    return shares


def _linear(features: Floats, fit_data: FitData) -> tuple[Any, None]:
    """A softmax over the members, fitted for the likelihood of the mixture."""
    from scipy.optimize import minimize
    from sklearn.linear_model import LogisticRegression

    if not fit_data.roster.is_regression:
        likelihoods = fit_data.panel.values[:, np.arange(len(fit_data)), fit_data.truth].T + 1e-3
    else:
        likelihoods = _softmax(-_relative_losses(fit_data) / 2) + 1e-3
    rows = np.column_stack([features, np.ones(len(features))])
    shape = rows.shape[1], len(fit_data.roster)

    def loss(flat: Floats) -> tuple[float, Floats]:
        slopes = flat.reshape(shape)
        prior = _softmax(rows @ slopes)
        joint = prior * likelihoods
        mixture = joint.sum(axis=1, keepdims=True)
        gradient = rows.T @ (prior - joint / mixture) + slopes
        return float(flat @ flat / 2 - np.log(mixture).sum()), gradient.ravel()

    fitted = minimize(loss, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B", options={"maxiter": 200})
    slopes = fitted.x.reshape(shape).T
    slopes = slopes[1:] - slopes[:1] if len(slopes) == 2 else slopes
    model = LogisticRegression()
    model.classes_, model.n_features_in_ = np.arange(shape[1]), features.shape[1]
    model.coef_, model.intercept_ = slopes[:, :-1].copy(), slopes[:, -1].copy()
    return model, None


def _clusters(features: Floats, fit_data: FitData) -> tuple[Any, Floats]:
    """Regions are the components of a diagonal Gaussian mixture, stored as the equivalent naive Bayes."""
    from sklearn.mixture import GaussianMixture
    from sklearn.naive_bayes import GaussianNB

    count = int(np.clip(len(features) // 50, 2, MAX_CLUSTERS))
    # Without a floor under the variances, clusters would form around the constant one-hot columns.
    mixture = GaussianMixture(count, covariance_type="diag", reg_covar=0.05, random_state=SEED).fit(features)
    model = GaussianNB()
    model.classes_, model.n_features_in_ = np.arange(count), features.shape[1]
    model.class_prior_, model.theta_, model.var_ = mixture.weights_, mixture.means_, mixture.covariances_
    model.epsilon_ = 0.0
    belongs, losses = mixture.predict_proba(features), _relative_losses(fit_data)
    # Each cluster's mean loss is shrunk toward the overall mean, which counts as five more rows.
    sizes = belongs.sum(axis=0)[:, None] + 5
    regional = (belongs.T @ losses + 5 * losses.mean(axis=0)) / sizes
    # A row's own loss is taken out of its estimate, so that the sharpness is chosen by leave-one-out.
    own = (belongs**2 / sizes.T).sum(axis=1, keepdims=True)
    return model, -regional * _sharpness((belongs @ regional - own * losses) / (1 - own), fit_data)


def _neighbours(features: Floats, fit_data: FitData) -> tuple[Any, Floats]:
    """Each region is one pattern of members' losses, so a k-NN vote on regions gives their local losses."""
    from sklearn.cluster import KMeans
    from sklearn.neighbors import KNeighborsClassifier

    losses = _relative_losses(fit_data)
    patterns, pattern = np.unique(losses, axis=0, return_inverse=True)
    if len(patterns) > MAX_PATTERNS:
        means = KMeans(MAX_PATTERNS, n_init=1, random_state=SEED).fit(losses)
        used, pattern = np.unique(means.labels_, return_inverse=True)
        patterns = means.cluster_centers_[used]
    pattern = pattern.ravel()
    if len(patterns) == 1:  # a classifier needs two classes
        patterns, pattern = patterns.repeat(2, axis=0), np.arange(len(pattern)) % 2
    model = KNeighborsClassifier(min(NEIGHBOURS, len(features) // 2), algorithm="brute").fit(
        features, pattern
    )
    model.takes_any_tie_ = True  # which spares the compiled form a slow search
    others = model.kneighbors(return_distance=False)  # leaves each row itself out
    return model, -patterns * _sharpness(patterns[pattern[others]].mean(axis=1), fit_data)


def _relative_losses(fit_data: FitData) -> Floats:
    """The losses. For regression they are divided by the best member's mean loss, floored above zero."""
    if not fit_data.roster.is_regression:
        return fit_data.losses
    errors = fit_data.losses.mean(axis=0)
    return fit_data.losses / (max(float(errors.min()), float(errors.max()) * 1e-9) or 1.0)


def _sharpness(expected: Floats, fit_data: FitData) -> float:
    """The inverse temperature on the expected losses that gives the blend the least squared error."""
    errors = [
        np.square(
            np.einsum("im,mik->ik", _softmax(-sharpness * expected), fit_data.panel.values) - fit_data.ideal
        ).sum()
        for sharpness in SHARPNESSES
    ]
    return float(SHARPNESSES[np.argmin(errors)])


_LEARNERS: dict[Kind, Callable[[Floats, FitData], tuple[Any, Floats | None]]] = {
    "linear": _linear,
    "clusters": _clusters,
    "neighbours": _neighbours,
}
