"""Answers questions about the price of a parcel. Start several to share the calls."""

import json

import pika
from pydantic import BaseModel, Field, ValidationError

from common import Channel, deliveries, keep_running


class Parcel(BaseModel):
    grams: int = Field(gt=0, le=30_000)


def quote(request: bytes) -> dict[str, int | str]:
    """A bad request gets an answer too, so that its caller need not wait for a timeout."""
    try:
        parcel = Parcel.model_validate_json(request)
    except ValidationError as error:
        return {"error": error.errors()[0]["msg"]}
    return {"cents": 400 + parcel.grams // 10}


def serve(channel: Channel) -> None:
    # The queue goes with the last server, so callers learn at once that there is none.
    channel.queue_declare("quotes", durable=True, auto_delete=True)
    for request in deliveries(channel, "quotes", prefetch=1):
        if isinstance(caller := request.properties.reply_to, str):
            properties = pika.BasicProperties(correlation_id=request.properties.correlation_id)
            channel.basic_publish("", caller, json.dumps(quote(request.body)), properties)
        channel.basic_ack(request.tag)


keep_running(serve)
