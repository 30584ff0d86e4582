"""The scorer in this process, with real ensembles and codecs, and a stand-in for the registry."""

import asyncio
import json
from dataclasses import dataclass
from time import perf_counter

from votary.errors import NotFoundError
from votary.protocols.native import PredictCodec
from votary.registry import RunningExperiment, Serving, Version
from votary.scoring.job import Job
from votary.scoring.memory import MemoryBudget
from votary.scoring.request import Query, ScoringRequest
from votary.scoring.scorer import Scorer
from votary.settings import read_settings


class FakeRegistry:
    def __init__(self):
        self.serving, self.versions = {}, {}

    def get(self, name):
        if name not in self.serving:
            raise NotFoundError("There is no such ensemble.", code="unknown_ensemble")
        return self.serving[name]

    def pinned_version(self, name, number):
        if (name, number) not in self.versions:
            raise NotFoundError("There is no such version.", code="unknown_version")
        return self.versions[name, number]


@dataclass
class Call:
    """A submitted request, with every reply that it has had."""

    job: Job
    replies: list

    @property
    def reply(self):
        (reply,) = self.replies
        return reply

    @property
    def content(self):
        return b"".join(self.reply.stream() if self.reply.stream else self.reply.chunks)

    @property
    def json(self):
        return json.loads(self.content)

    @property
    def refusal(self):
        return self.reply.status, self.json.get("code")

    @property
    def predictions(self):
        assert self.reply.status == 200, self.content
        return [row["prediction"] for row in self.json["predictions"]]


def assign_in_turn(experiment, rows):
    """A row goes to the arm that its unit names. Without a unit, rows go to the arms in turn."""
    arms = list(experiment.arms)
    return [rows.unit or arms[position % len(arms)] for position in rows.positions]


class Harness:
    """The event loop runs only inside `wait`, so all requests sent before it arrive in one iteration."""

    def __init__(self, listeners=(), record=None, **settings):
        self.settings, self.registry = read_settings(**settings), FakeRegistry()
        self.memory = MemoryBudget(self.settings)
        self.batches, self.arm_failures, self._replies = [], [], []
        self.scorer = Scorer(
            self.registry,
            self.memory,
            self.settings,
            listeners=[*listeners, self.batches.append],
            assign=assign_in_turn,
            on_arm_failure=lambda _, arm, rows, own, culprit: self.arm_failures.append((arm, rows)),
            record=record,
        )
        self.loop = asyncio.new_event_loop()
        self.loop.call_soon(self.scorer.start)
        self.wait()

    def close(self):
        for reply in self._replies:
            reply.close()
        self.loop.close()

    @property
    def batch_sizes(self):
        return [len(batch.table) for batch in self.batches]

    def serve(self, ensemble, name="main", mode="split", **arms):
        """Make `ensemble` the next live version. With `arms`, it is control in an experiment."""
        versions = {}
        for arm, each in {"control": ensemble, **arms}.items():
            number = 1 + sum(kept == name for kept, _ in self.registry.versions)
            versions[arm] = self.registry.versions[name, number] = Version(name, number, each, None)
        experiment = RunningExperiment(1, name, "trial", {"mode": mode}, versions, 0) if arms else None
        self.registry.serving[name] = Serving(versions["control"], experiment)

    def send(self, body, codec=PredictCodec, name="main", headers=None, age=0, **query):
        """`body` is bytes, a JSON object, or a list of rows. The request was received `age` seconds ago."""
        body = {"rows": body} if isinstance(body, list) else body
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        raw_headers = {key.encode(): value.encode() for key, value in (headers or {}).items()}
        request = ScoringRequest(name, Query(**query), raw_headers, memoryview(content), perf_counter() - age)
        replies = []

        def on_reply(_, reply):
            replies.append(reply)
            self._replies.append(reply)

        job = self.scorer.submit(codec(request, self.settings), on_reply)
        return Call(job, replies)

    def wait(self, *calls, until=lambda: True):
        """Run the event loop until the calls are answered and the condition holds."""

        async def poll():
            async with asyncio.timeout(120):
                while not (all(call.replies for call in calls) and until()):
                    await asyncio.sleep(0.001)

        self.loop.run_until_complete(poll())

    def ask(self, *arguments, **options):
        self.wait(call := self.send(*arguments, **options))
        return call
