"""Run in tritonclient's environment with a server's URL and a matrix. Prints `graded`'s outputs for it."""

import json
import sys

import numpy as np
import tritonclient.http as triton

client = triton.InferenceServerClient(sys.argv[1].removeprefix("http://"))
matrix = np.array(json.loads(sys.argv[2]))


def infer(binary):
    given = triton.InferInput("x", list(matrix.shape), "FP64").set_data_from_numpy(matrix, binary_data=binary)
    numbers = ["predict_proba", "probability_b"]
    outputs = [triton.InferRequestedOutput(name, binary_data=binary) for name in ("arm", *numbers)]
    result = client.infer("graded", [given], outputs=outputs)
    arms = result.as_numpy("arm").ravel().astype(str).tolist()
    return {"arm": arms} | {name: result.as_numpy(name).tolist() for name in numbers}


print(json.dumps([infer(True), infer(False)]))
