"""Run in kserve's environment with a server's URL and some rows. Prints what the client saw."""

import asyncio
import json
import sys

import httpx
import numpy as np
from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig
from kserve.protocol.infer_type import RequestedOutput

url, rows = sys.argv[1], json.loads(sys.argv[2])


def tensor(name, datatype, array, binary):
    given = InferInput(name, list(array.shape), datatype)
    given.set_data_from_numpy(array, binary_data=binary)
    return given


def columns(binary):
    types = {"age": ("INT64", np.int64), "income": ("FP64", np.float64), "city": ("BYTES", object)}
    return [
        tensor(name, datatype, np.array([row[name] for row in rows], kind), binary)
        for name, (datatype, kind) in types.items()
    ]


async def error(call):
    try:
        await call
    except httpx.HTTPStatusError as failure:
        return str(failure)


async def main():
    v1, v2 = InferenceRESTClient(RESTConfig(protocol="v1")), InferenceRESTClient(RESTConfig(protocol="v2"))

    async def infer(name, inputs, outputs=None):
        wanted = outputs and [RequestedOutput(output) for output in outputs]
        reply = await v2.infer(url, InferRequest(name, inputs, request_outputs=wanted), model_name=name)
        return {output.name: output.as_numpy().tolist() for output in reply.outputs}

    names = ["predict", "predict_proba", "votes", "weights"]
    matrix = tensor("input-0", "FP32", np.array([[-3, 0], [3, 0]], np.float32), True)
    seen = {
        "ready": [
            *[await client.is_server_live(url) for client in (v1, v2)],
            *[await client.is_model_ready(url, "churn") for client in (v1, v2)],
            await v2.is_server_ready(url),
        ],
        "labels": (await infer("churn", columns(True)))["predict"],
        "outputs": [await infer("churn", columns(binary), names) for binary in (True, False)],
        "numbered": (await infer("numbered", [matrix]))["predict"],
        "predictions": (await v1.infer(url, {"instances": rows}, model_name="churn"))["predictions"],
        "explanations": (await v1.explain(url, "churn", {"instances": rows}))["explanations"],
        "errors": [
            await error(infer("nobody", columns(True))),
            await error(infer("churn", columns(True)[:2])),
        ],
    }
    await v1.close()
    await v2.close()
    print(json.dumps(seen))


asyncio.run(main())
