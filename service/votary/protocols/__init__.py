"""The protocols in which predictions are asked for. Each is a thin codec around the one scoring path."""

from votary.protocols.inference import Infer
from votary.protocols.kserve import KServeExplain, KServePredict
from votary.protocols.mlflow import Invocations
from votary.protocols.native import Explain, Predict
from votary.scoring.request import Exchange

# Every route that scores. All are POST, and need what `CALLER` needs.
SCORING: dict[str, type[Exchange]] = {
    "/v1/ensembles/{name}/predict": Predict,
    "/v1/ensembles/{name}/explain": Explain,
    "/v2/models/{name}/infer": Infer,
    "/v2/models/{name}/versions/{version}/infer": Infer,
    "/v1/models/{name}:predict": KServePredict,
    "/v1/models/{name}:explain": KServeExplain,
    "/invocations": Invocations,
}
