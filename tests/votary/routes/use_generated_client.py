"""Run with a generated client on the path: python use_generated_client.py URL TOKEN ROWS"""

import json
import sys

from votary_client import AuthenticatedClient
from votary_client.api.changes import versions
from votary_client.api.ensembles import describe, ensembles, explain, predict
from votary_client.api.experiments import feedback
from votary_client.models import ExplainBody, FeedbackBody, PredictBody

url, token, rows = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
with AuthenticatedClient(url, token, httpx_args={"trust_env": False}) as client:
    answers = predict.sync("churn", client=client, body=PredictBody.from_dict({"rows": rows}))
    why = explain.sync("churn", client=client, body=ExplainBody.from_dict({"rows": rows}))
    labels = FeedbackBody.from_dict({"feedback": [{"id": answers.id, "label": "yes"}]})
    seen = {
        "predictions": [each.to_dict() for each in answers.predictions],
        "summary": why.predictions[0].summary,
        "accepted": feedback.sync("churn", client=client, body=labels).accepted,
        "names": [each.name for each in ensembles.sync(client=client).ensembles],
        "live": versions.sync("churn", client=client).live,
        "error": describe.sync("absent", client=client).code,
    }
print(json.dumps(seen))
