"""The product service: lists what is for sale, and queues purchases for the order service."""

import queue
from concurrent.futures import Future
from typing import Annotated
from uuid import UUID

from fastapi import Body, FastAPI, HTTPException
from pika.exceptions import AMQPError

from common import PERSISTENT_JSON, Channel, declare_durable, keep_running
from shop.addresses import PRODUCTS
from shop.service import QUEUE, Customer, Order, serve

PRICES_IN_CENTS = {"lamp": 2400, "chair": 8900, "rug": 12500}

app = FastAPI()
# A pika connection belongs to one thread, so requests hand their orders to that one.
outbox: queue.Queue[tuple[Order, Future[None]]] = queue.Queue(maxsize=100)


@app.get("/products")
def products() -> dict[str, int]:
    return PRICES_IN_CENTS


@app.put("/purchases/{order_id}", status_code=202)
def buy(order_id: UUID, product: Annotated[str, Body(embed=True)], customer: Customer) -> Order:
    """The customer picks the id, so it is safe to repeat a request whose outcome is unknown."""
    if product not in PRICES_IN_CENTS:
        raise HTTPException(404, "no such product")
    order = Order(id=order_id, customer=customer, product=product, cents=PRICES_IN_CENTS[product])
    confirm: Future[None] = Future()
    try:
        outbox.put_nowait((order, confirm))
        confirm.result(timeout=5)  # Say yes only once the broker has the order on disk.
    except (queue.Full, TimeoutError, AMQPError):
        raise HTTPException(503, "not confirmed: try again with the same id") from None
    return order


def publish(channel: Channel) -> None:
    declare_durable(channel, QUEUE)
    while True:
        try:
            order, confirm = outbox.get(timeout=1)
        except queue.Empty:
            channel.connection.process_data_events()  # An idle connection needs heartbeats too.
            continue
        try:
            body = order.model_dump_json()
            channel.basic_publish("", QUEUE, body, PERSISTENT_JSON, mandatory=True)
        except AMQPError as error:
            confirm.set_exception(error)
            raise
        confirm.set_result(None)


serve(app, PRODUCTS)
keep_running(publish)
