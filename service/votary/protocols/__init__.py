"""The protocols in which predictions are asked for. Each is a thin codec around the one scoring path."""

from votary.protocols.inference import InferCodec
from votary.protocols.kserve import KServeExplainCodec, KServePredictCodec
from votary.protocols.mlflow import MLflowCodec
from votary.protocols.native import ExplainCodec, PredictCodec
from votary.scoring.codec import Codec

# Every route that scores, with its codec. All are POST, and open to the callers that `CALLER` admits.
SCORING: dict[str, type[Codec]] = {
    "/v1/ensembles/{name}/predict": PredictCodec,
    "/v1/ensembles/{name}/explain": ExplainCodec,
    "/v2/models/{name}/infer": InferCodec,
    "/v2/models/{name}/versions/{version}/infer": InferCodec,
    "/v1/models/{name}:predict": KServePredictCodec,
    "/v1/models/{name}:explain": KServeExplainCodec,
    "/invocations": MLflowCodec,
}
