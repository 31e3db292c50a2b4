"""The message, and a fanout exchange that copies it to a queue for each medium."""

from uuid import UUID

from pydantic import BaseModel, PositiveInt

from common import Channel, declare_durable

EXCHANGE = "payments"
QUEUES = {medium: f"payments.{medium}" for medium in ("push", "sms", "email")}


class Payment(BaseModel):
    id: UUID
    customer: str
    cents: PositiveInt


def declare(channel: Channel) -> None:
    """Both sides call this, so a notifier misses nothing even if it has never yet run."""
    channel.exchange_declare(EXCHANGE, "fanout", durable=True)
    for queue in QUEUES.values():
        declare_durable(channel, queue)
        channel.queue_bind(queue, EXCHANGE)
