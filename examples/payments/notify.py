"""Tells customers of their payments, by one medium."""

import argparse

from pydantic import ValidationError

from common import Channel, deliveries, keep_running
from payments.events import QUEUES, Payment, declare

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("medium", choices=QUEUES)
medium = parser.parse_args().medium


def send(payment: Payment) -> None:
    """Call your provider here. A payment can come twice, so give its id as the idempotency key."""
    euros, cents = divmod(payment.cents, 100)
    print(f"{medium} to {payment.customer}: you paid {euros}.{cents:02} EUR ({payment.id})")


def notify(channel: Channel) -> None:
    declare(channel)
    for message in deliveries(channel, QUEUES[medium]):
        try:
            payment = Payment.model_validate_json(message.body)
        except ValidationError:
            print(f"not a payment: {message.body[:80]!r}")
            channel.basic_reject(message.tag, requeue=False)
            continue
        send(payment)
        channel.basic_ack(message.tag)


keep_running(notify)
