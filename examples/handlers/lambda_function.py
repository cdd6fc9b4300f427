"""A function for AWS Lambda's SQS trigger. It knows nothing of feedmill."""

import json
from typing import Any


def handler(event: dict[str, Any], context: Any) -> dict[str, Any]:
    failures = []
    for record in event["Records"]:
        try:
            order = json.loads(record["body"])["order"]
            print(f"{context.function_name} shipped {order}", flush=True)
        except (KeyError, TypeError):
            failures.append({"itemIdentifier": record["messageId"]})
    return {"batchItemFailures": failures}
