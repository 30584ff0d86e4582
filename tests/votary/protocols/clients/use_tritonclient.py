"""Run in tritonclient's environment with a server's URL and some rows. Prints what the client saw."""

import json
import sys

import numpy as np
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

client = triton.InferenceServerClient(sys.argv[1].removeprefix("http://"))
rows = json.loads(sys.argv[2])


def tensor(name, array, binary=True):
    given = triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
    return given.set_data_from_numpy(array, binary_data=binary)


def columns(binary):
    types = {"age": np.int32, "income": np.float64, "city": object}
    return [
        tensor(name, np.array([[row[name]] for row in rows], kind), binary) for name, kind in types.items()
    ]


def values(result, name):
    array = result.as_numpy(name)
    return np.vectorize(lambda cell: cell.decode() if isinstance(cell, bytes) else cell, "O")(array).tolist()


def infer(binary, **options):
    names = ["predict", "predict_proba", "votes", "weights"]
    outputs = [triton.InferRequestedOutput(name, binary_data=binary) for name in names]
    result = client.infer("churn", columns(binary), outputs=outputs, **options)
    return {name: values(result, name) for name in names}


def streamed(binary):
    """The last rows of a reply that is too large to be sent whole."""
    x = tensor("x", np.tile(np.array([[-3, 0], [3, 0]], np.float32), (40_000, 1)))
    outputs = [triton.InferRequestedOutput("predict", binary), triton.InferRequestedOutput("votes", False)]
    answers = client.infer("numbered", [x], outputs=outputs).as_numpy("predict")
    return len(answers), answers[-2:].tolist()


def error(*arguments):
    try:
        client.infer(*arguments)
    except InferenceServerException as failure:
        return failure.message()


compressed = {"request_compression_algorithm": "gzip", "response_compression_algorithm": "gzip"}
default = client.infer("churn", columns(True), model_version="1", request_id="order-17")
seen = {
    "ready": [client.is_server_live(), client.is_server_ready(), client.is_model_ready("churn", "1")],
    "unknown_ready": client.is_model_ready("nobody"),
    "extensions": client.get_server_metadata()["extensions"],
    "inputs": client.get_model_metadata("churn")["inputs"],
    "configs": [client.get_model_config("churn"), client.get_model_config("churn", "1")],
    "index": client.get_model_repository_index(),
    "id": default.get_response()["id"],
    "labels": values(default, "predict"),
    "outputs": [infer(True), infer(False), infer(True, **compressed)],
    "numbered": values(
        client.infer("numbered", [tensor("x", np.array([[-3, 0], [3, 0]], np.float32))]), "predict"
    ),
    "streamed": [streamed(True), streamed(False)],
    "errors": [error("nobody", columns(True)), error("churn", columns(True)[:2])],
}
print(json.dumps(seen))
