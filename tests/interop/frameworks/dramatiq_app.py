"""Dramatiq actors. Each tells what it did through the queue `reports`, which no worker serves."""

import os
import time

import dramatiq
from dramatiq.brokers.rabbitmq import RabbitmqBroker
from dramatiq.middleware import CurrentMessage

broker = RabbitmqBroker(url=os.environ["AMQP_URL"], confirm_delivery=True, max_priority=9)
broker.add_middleware(CurrentMessage())
dramatiq.set_broker(broker)


@dramatiq.actor(queue_name="reports")
def report(value: object) -> None:
    raise AssertionError("only the tests read reports")


@dramatiq.actor
def square(number: int) -> None:
    report.send(number**2)


@dramatiq.actor
def increment(number: int) -> int:
    return number + 1


@dramatiq.actor
def stamp() -> None:
    report.send(time.time())


@dramatiq.actor(max_retries=2, min_backoff=100, max_backoff=200)
def fail(times: int) -> None:
    retries = CurrentMessage.get_current_message().options.get("retries", 0)
    report.send(retries)
    if retries < times:
        raise RuntimeError("failing as asked")


@dramatiq.actor(queue_name="backlog")
def echo(value: object) -> None:
    report.send(value)
