"""The native members as an MLServer runtime. A row is one JSON string, so that MLServer can batch rows."""

import json

from mlserver import MLModel
from mlserver.codecs import StringCodec
from mlserver.types import InferenceRequest, InferenceResponse

from benchmarks.peers import native


class Vote(MLModel):
    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        rows = [json.loads(text) for text in StringCodec.decode_input(payload.inputs[0])]
        answers = [json.dumps(each) for each in native.predictions(native.outputs_of(native.frame_of(rows)))]
        output = StringCodec.encode_output("predictions", answers, use_bytes=False)
        return InferenceResponse(model_name=self.name, outputs=[output])
