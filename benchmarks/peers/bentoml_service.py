"""The native members as a BentoML service, with adaptive batching."""

import bentoml

from benchmarks.peers import native


@bentoml.service(workers=1, logging={"access": {"enabled": False}})
class Vote:
    @bentoml.api(batchable=True, max_batch_size=32, max_latency_ms=10_000)
    def predict(self, rows: list[dict]) -> list[dict]:
        return native.predictions(native.outputs_of(native.frame_of(rows)))
