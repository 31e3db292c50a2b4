"""The shop, on its own ports, while its order service and the broker are killed."""

import os
import sqlite3
import subprocess
from contextlib import closing
from uuid import uuid4

import httpx
import jwt
import pytest
from workers import PATIENCE_S, until

AUTH, PRODUCTS, ORDERS = (f"http://127.0.0.1:{port}" for port in (8001, 8002, 8003))
QUEUE = "shop.orders"
LOGIN = {"name": "ada", "password": "correct horse"}

http = httpx.Client(timeout=PATIENCE_S, trust_env=False)


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def sign_up(login):
    assert http.post(f"{AUTH}/users", json=login).status_code == 201
    return http.post(f"{AUTH}/tokens", json=login).json()["token"]


def buy(token, order_id, product="lamp"):
    url = f"{PRODUCTS}/purchases/{order_id}"
    return http.put(url, json={"product": product}, headers=bearer(token)).status_code


def stored(token):
    return http.get(f"{ORDERS}/orders", headers=bearer(token)).raise_for_status().json()


@pytest.fixture
def shop(start):
    services = {name: start(f"shop.{name}") for name in ("auth", "products", "orders")}
    for service in services.values():
        service.until("listening on")
    services["orders"].ready()
    return services


def test_customers_must_log_in_and_each_of_their_orders_is_stored_once(shop, queues, tmp_path):
    token, other = sign_up(LOGIN), sign_up(LOGIN | {"name": "bob"})
    assert http.post(f"{AUTH}/users", json=LOGIN).status_code == 409
    for wrong in ({"password": "another horse"}, {"name": "eve"}):
        assert http.post(f"{AUTH}/tokens", json=LOGIN | wrong).status_code == 401
    assert (tmp_path / "shop-data").stat().st_mode & 0o077 == 0
    with closing(sqlite3.connect(tmp_path / "shop-data/auth.db")) as db:
        hashes = {hashed for [hashed] in db.execute("SELECT hash FROM users")}
        [secret] = db.execute("SELECT key FROM keys").fetchone()
    assert [hashed[:10] for hashed in hashes] == ["$argon2id$"] * 2

    key, other_key = (jwt.Key.load(it, "HS256") for it in (secret, bytes(32)))
    claims = jwt.decode(token, key, ["HS256"])
    expired, foreign = jwt.encode(claims | {"exp": 1}, key), jwt.encode(claims, other_key)
    assert [buy(bad, uuid4()) for bad in (expired, foreign, "nonsense")] == [401] * 3
    assert http.get(f"{ORDERS}/orders").status_code == 401
    assert buy(token, uuid4(), "piano") == 404

    order, orders = str(uuid4()), shop["orders"]
    queues.put(QUEUE, b"{}")
    assert orders.line() == "not an order: b'{}'"
    assert queues.take(f"{QUEUE}.failed") == b"{}"
    assert [buy(token, order), buy(token, order), buy(other, order, "rug")] == [202] * 3
    assert orders.read(3) == [f"stored {order}", f"already had {order}", f"stored {order}"]
    price = http.get(f"{PRODUCTS}/products").json()["lamp"]
    assert stored(token) == [{"id": order, "customer": "ada", "product": "lamp", "cents": price}]
    for service in shop.values():
        service.interrupt()
    assert queues.ready(QUEUE) == 0


@pytest.mark.skipif("INTEROP_CRASH" not in os.environ, reason="needs INTEROP_CRASH")
def test_a_burst_outlives_the_order_service_and_the_broker(shop, start, queues, tmp_path):
    token = sign_up(LOGIN)
    customer = start("shop.customer", TOKEN=token)
    customer.type("lamp\n" * 50)
    for _ in range(50):
        shop["orders"].until("stored")

    # While its database is locked, the service dies holding orders that it has not stored.
    with closing(sqlite3.connect(tmp_path / "shop-data/orders.db")) as db:
        db.execute("BEGIN IMMEDIATE")
        customer.type("rug\n" * 100)
        answers = customer.read(100)
        shop["orders"].kill()
    answers += customer.read(50)
    until(lambda: queues.ready(QUEUE) >= 100)

    customer.type("chair\n" * 100)
    answers += customer.read(10)
    subprocess.run(os.environ["INTEROP_CRASH"], shell=True, check=True)
    shop["products"].until("reconnecting")
    customer.type("lamp\n" * 50)
    status, [*rest, summary] = customer.finish()
    assert (status, summary) == (0, "300 of 300 orders were accepted")
    accepted = [answer.removeprefix("accepted ") for answer in answers + rest]

    orders = start("shop.orders").ready()
    last = str(uuid4())
    assert buy(token, last) == 202
    orders.until(f"stored {last}")
    assert sorted(order["id"] for order in stored(token)) == sorted([*accepted, last])
    orders.interrupt()
    assert queues.ready(QUEUE) == queues.ready(f"{QUEUE}.failed") == 0
