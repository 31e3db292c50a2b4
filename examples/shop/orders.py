"""The order service: stores each queued order once, and shows customers theirs."""

from fastapi import FastAPI
from pydantic import ValidationError

from common import Channel, declare_durable, deliveries, keep_running
from shop.addresses import ORDERS
from shop.service import QUEUE, Customer, Order, serve, transaction

app = FastAPI()

with transaction("orders") as db:
    db.execute("PRAGMA journal_mode = WAL")  # Readers and the writer do not wait for each other.
    db.execute(
        "CREATE TABLE IF NOT EXISTS orders"
        " (id TEXT, customer TEXT, product TEXT, cents INTEGER, PRIMARY KEY (customer, id))"
    )


@app.get("/orders")
def orders(customer: Customer) -> list[Order]:
    with transaction("orders") as db:
        rows = db.execute("SELECT * FROM orders WHERE customer = ? ORDER BY rowid", [customer])
        return [Order(**row) for row in rows]


def store(order: Order) -> bool:
    """Whether it was new. A crash or a customer's retry can bring it again, and the first counts."""
    with transaction("orders") as db:
        inserted = db.execute(
            "INSERT INTO orders VALUES (:id, :customer, :product, :cents) ON CONFLICT DO NOTHING",
            order.model_dump(mode="json"),
        )
        return inserted.rowcount == 1


def consume(channel: Channel) -> None:
    declare_durable(channel, QUEUE)
    for message in deliveries(channel, QUEUE):
        try:
            order = Order.model_validate_json(message.body)
        except ValidationError:
            print(f"not an order: {message.body[:80]!r}")
            channel.basic_reject(message.tag, requeue=False)
            continue
        print(f"{'stored' if store(order) else 'already had'} {order.id}")
        channel.basic_ack(message.tag)  # Only now may the broker forget it.


serve(app, ORDERS)
keep_running(consume)
