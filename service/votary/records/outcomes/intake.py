"""Stores a request's feedback for experiments and outcomes together, and tells the sender what matched."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ensembles.data.schema import Label
from votary.records.feedback import Feedback, FeedbackWriter, reporting_outage
from votary.records.log import Records
from votary.records.outcomes.labels import Matches, match
from votary.records.outcomes.sample import Sample, lock_sample, read_sample
from votary.records.outcomes.versions import read_versions
from votary.replies import Unmatched
from votary.settings import Settings
from votary.store import Store


class FeedbackIntake:
    def __init__(self, store: Store, settings: Settings, catch_up: Callable[[], None]) -> None:
        """`catch_up` waits for this worker to store the outcomes that it has queued."""
        self._store, self._settings, self._catch_up = store, settings, catch_up
        self._writer = FeedbackWriter(store, settings.feedback_bytes)

    def save(self, ensemble: str, feedback: Feedback) -> None:
        """Fills in the receipt's `matched` and `unmatched`."""
        receipt, sent = feedback.receipt, np.concatenate(feedback.items)
        with reporting_outage():
            with self._store.reading() as db:
                sample = read_sample(db, ensemble) if self._settings.outcome_days else None
            if self._settings.outcome_days and not sample:
                with self._store.writing() as db:
                    sample = lock_sample(self._store, db, ensemble)
            if sample:
                found = self._match(sample, sent)
        if not sample:
            self._writer.save(ensemble, feedback)
            cause = "VOTARY_OUTCOME_DAYS is 0, so no outcomes are kept. Only experiments use feedback."
            receipt.unmatched = [Unmatched(code="outcomes_off", items=len(sent), cause=cause)]
            return
        keep = partial(found.store, trusted=receipt.trusted, max_bytes=self._settings.outcome_bytes)
        self._writer.save(ensemble, feedback, keep)
        sample, receipt.matched = found.sample, int(found.matched.sum())
        left_out = int((~sample.holds(found.items["key"][~found.matched])).sum())
        causes = [
            Unmatched(
                code="unknown_id",
                items=len(sent) - receipt.matched - left_out,
                cause="No outcome has their `id` and `row`. Predict with an `id` or `id_column` of your own, "
                f"and label it within {self._settings.outcome_days:g} days. A label that has only overtaken "
                "its prediction on another worker still counts, and so does one for a row that an experiment "
                "recorded.",
            ),
            Unmatched(
                code="not_sampled",
                items=left_out,
                cause=f"Their ids are not among the {sample.share:.1%} whose outcomes are kept, to stay "
                "within VOTARY_OUTCOME_BYTES.",
            ),
        ]
        receipt.unmatched = [cause for cause in causes if cause.items]

    def recorded_classes(self, ensemble: str) -> list[Label]:
        """The classes of all the versions that have outcomes."""
        self._catch_up()
        with reporting_outage(), self._store.reading() as db:
            versions = read_versions(db, ensemble)
        return list(dict.fromkeys(label for version in versions for label in version.classes or ()))

    def _match(self, sample: Sample, sent: Records) -> Matches:
        with self._store.reading() as db:
            found = match(db, sample, sent)
        if sample.holds(found.items["key"][~found.matched]).any():
            # No connection is held meanwhile, or many requests together could leave the writer without one.
            self._catch_up()
            with self._store.reading() as db:
                if (now := read_sample(db, sample.ensemble)) and now.rows != sample.rows:
                    return match(db, now, sent)
        return found
