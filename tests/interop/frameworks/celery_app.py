"""A Celery application for each queue type. A worker runs `celery_app:classic` or `:quorum`."""

import os
import time
from typing import Any

from celery import Celery, Task, shared_task
from kombu import Exchange, Queue


def application(kind: str) -> Celery:
    # Celery delays tasks in the broker only for quorum queues, and not behind a direct exchange.
    exchange = Exchange(kind, "topic" if kind == "quorum" else "direct")
    arguments = {"x-queue-type": "quorum"} if kind == "quorum" else {"x-max-priority": 9}
    app = Celery(kind, broker=os.environ["AMQP_URL"], backend="rpc://", set_as_current=False)
    app.conf.update(
        task_queues=[
            Queue(f"{kind}.{name}", exchange, f"{kind}.{name}", queue_arguments=arguments)
            for name in ("tasks", "ranked", "fragile", "unserved")
        ],
        task_default_queue=f"{kind}.tasks",
        task_default_exchange=exchange.name,
        task_default_exchange_type=exchange.type,
        task_send_sent_event=True,
        broker_transport_options={"confirm_publish": kind == "quorum"},
        control_exchange=kind,
        worker_prefetch_multiplier=1,
    )
    return app


@shared_task(name="add")
def add(left: Any, right: Any) -> Any:
    return left + right


@shared_task(name="stamp", bind=True)
def stamp(self: Task) -> dict[str, Any]:
    return {"time": time.time(), "deaths": (self.request.headers or {}).get("x-death", [])}


@shared_task(name="succeed_at_third_try", bind=True)
def succeed_at_third_try(self: Task) -> int:
    if self.request.retries < 2:
        raise self.retry(countdown=1)
    return self.request.retries


@shared_task(name="hang_unless_redelivered", bind=True, acks_late=True)
def hang_unless_redelivered(self: Task) -> str:
    if not self.request.delivery_info["redelivered"]:
        time.sleep(3600)
    return self.request.hostname


classic = application("classic")
quorum = application("quorum")
