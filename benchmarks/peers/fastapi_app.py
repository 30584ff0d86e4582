"""A FastAPI server tuned for speed: no thread pool, no pydantic model of the body, and orjson both ways.

The variable ENGINE chooses between ONNX Runtime ("onnx") and the members' own libraries ("native").
"""

import os

import orjson
from fastapi import FastAPI, Request, Response

from benchmarks.peers import native

if os.environ["ENGINE"] == "onnx":
    from benchmarks.peers.ort import feed_of_rows as prepare
    from benchmarks.peers.ort import outputs_of
else:
    from benchmarks.peers.native import frame_of as prepare
    from benchmarks.peers.native import outputs_of

app = FastAPI()


@app.post("/predict")
async def predict(request: Request) -> Response:
    rows = orjson.loads(await request.body())["rows"]
    predictions = native.predictions(outputs_of(prepare(rows)))
    return Response(orjson.dumps({"predictions": predictions}), media_type="application/json")
