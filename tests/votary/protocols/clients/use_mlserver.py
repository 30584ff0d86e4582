"""Run in MLServer's environment with a server's URL and some rows. Prints what its codecs and types saw."""

import json
import sys
from http.client import HTTPConnection

import numpy as np
import pandas as pd
from mlserver import types
from mlserver.codecs import NumpyCodec, NumpyRequestCodec, PandasCodec, StringRequestCodec

url, frame = sys.argv[1], pd.DataFrame(json.loads(sys.argv[2]))
frame = frame.fillna({"city": ""})  # the codec cannot encode a null among strings


def call(path, body=None):
    connection = HTTPConnection(url.removeprefix("http://"))
    connection.request("POST" if body else "GET", path, body, {"Content-Type": "application/json"})
    reply = connection.getresponse()
    return reply.status, reply.read()


def infer(name, request, outputs=()):
    request.outputs = [types.RequestOutput(name=output) for output in outputs] or None
    status, text = call(f"/v2/models/{name}/infer", request.model_dump_json())
    if status != 200:
        return types.InferenceErrorResponse.model_validate_json(text).error
    return types.InferenceResponse.model_validate_json(text)


def columns(rows=frame, use_bytes=False):
    return PandasCodec.encode_request(rows, use_bytes=use_bytes)


def outputs(request):
    reply = infer("churn", request, ["predict", "predict_proba", "votes", "weights"])
    return {output.name: NumpyCodec.decode_output(output).tolist() for output in reply.outputs}


matrix = NumpyRequestCodec.encode_request(np.array([[-3.0, 0], [3, 0]]))
index = call("/v2/repository/index", types.RepositoryIndexRequest(ready=True).model_dump_json())[1]
metadata = types.MetadataModelResponse.model_validate_json(call("/v2/models/churn")[1])
seen = {
    "index": [model.name for model in types.RepositoryIndexResponse.model_validate_json(index)],
    "inputs": [given.name for given in metadata.inputs],
    "labels": [[label] for label in StringRequestCodec.decode_response(infer("churn", columns()))],
    "outputs": [outputs(columns()), outputs(columns(use_bytes=True))],
    "numbered": NumpyRequestCodec.decode_response(infer("numbered", matrix)).tolist(),
    "frame": PandasCodec.decode_response(
        infer("churn", columns(), ["vote_boost", "probability_yes"])
    ).to_dict("list"),
    "errors": [infer("nobody", columns()), infer("churn", columns(frame[["age", "income"]]))],
}
print(json.dumps(seen))
