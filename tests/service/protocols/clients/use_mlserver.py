"""Run in MLServer's environment with a server's URL and some rows. Prints what its codecs and types saw."""

import json
import sys

import numpy as np
import pandas as pd
import requests
from mlserver import types
from mlserver.codecs import NumpyCodec, NumpyRequestCodec, PandasCodec, StringRequestCodec

url, frame = sys.argv[1], pd.DataFrame(json.loads(sys.argv[2]))


def infer(name, request, outputs=()):
    request.outputs = [types.RequestOutput(name=output) for output in outputs] or None
    reply = requests.post(f"{url}/v2/models/{name}/infer", request.model_dump_json())
    if not reply.ok:
        return types.InferenceErrorResponse.model_validate_json(reply.text).error
    return types.InferenceResponse.model_validate_json(reply.text)


def columns(rows=frame, use_bytes=False):
    return PandasCodec.encode_request(rows, use_bytes=use_bytes)


def outputs(request):
    reply = infer("churn", request, ["predict", "predict_proba", "votes", "weights"])
    return {output.name: NumpyCodec.decode_output(output).tolist() for output in reply.outputs}


matrix = NumpyRequestCodec.encode_request(np.array([[-3.0, 0], [3, 0]]))
index = requests.post(f"{url}/v2/repository/index", json={"ready": True}).text
metadata = types.MetadataModelResponse.model_validate_json(requests.get(f"{url}/v2/models/churn").text)
seen = {
    "index": [model.name for model in types.RepositoryIndexResponse.model_validate_json(index)],
    "inputs": [given.name for given in metadata.inputs],
    "labels": [[label] for label in StringRequestCodec.decode_response(infer("churn", columns()))],
    "outputs": [outputs(columns()), outputs(columns(use_bytes=True))],
    "numbered": NumpyRequestCodec.decode_response(infer("numbered", matrix)).tolist(),
    "frame": PandasCodec.decode_response(infer("churn", columns(), ["vote_boost", "probability_yes"])).to_dict("list"),
    "errors": [infer("nobody", columns()), infer("churn", columns(frame[["age", "income"]]))],
}
print(json.dumps(seen))
