"""A function as Powertools' guide has one. Each record's body says what goes wrong."""

import os
import time
from pathlib import Path
from typing import Any

from aws_lambda_powertools import Logger
from aws_lambda_powertools.utilities.batch import (
    BatchProcessor,
    EventType,
    process_partial_response,
)
from aws_lambda_powertools.utilities.data_classes.sqs_event import SQSRecord
from aws_lambda_powertools.utilities.typing import LambdaContext

logger = Logger()
processor = BatchProcessor(event_type=EventType.SQS)


def wait_for(name: str) -> None:
    while Path("feedmill.toml").exists() and not Path(name).exists():
        time.sleep(0.02)


def record_handler(record: SQSRecord) -> None:
    if record.body == "raises":
        raise ValueError("no such customer")
    if record.body == "crashes":
        os._exit(9)
    if record.body == "hangs":
        wait_for("never")
    if record.body.startswith("meets "):
        _, own, other = record.body.split()
        Path(own).write_text(str(os.getpid()))
        wait_for(other)
    logger.info("handled", body=record.body, trace=os.environ.get("_X_AMZN_TRACE_ID"))


@logger.inject_lambda_context
def handler(event: dict[str, Any], context: LambdaContext) -> Any:
    logger.append_keys(millis_left=context.get_remaining_time_in_millis())
    return process_partial_response(event=event, record_handler=record_handler, processor=processor, context=context)
