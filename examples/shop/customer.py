"""Buys the product named on each line of the input, eight at a time, with the token in TOKEN."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from uuid import uuid4

import httpx

from shop.addresses import PRODUCTS

ATTEMPTS = 60

login = {"Authorization": f"Bearer {os.environ['TOKEN']}"}
http = httpx.Client(base_url=PRODUCTS, headers=login, timeout=30, trust_env=False)


def buy(product: str) -> bool:
    order_id = uuid4()  # The same for every attempt, so the shop can tell a retry from a new order.
    outcome = "unconfirmed"
    for _ in range(ATTEMPTS):
        with suppress(httpx.TransportError):
            response = http.put(f"/purchases/{order_id}", json={"product": product})
            if not response.is_server_error:
                outcome = "accepted" if response.is_success else f"refused {response.text}"
                break
        time.sleep(1)
    sys.stdout.write(f"{outcome} {order_id}\n")  # One write, so that threads do not mix lines.
    return outcome == "accepted"


with ThreadPoolExecutor(8) as pool:
    accepted = list(pool.map(buy, map(str.strip, sys.stdin)))
print(f"{sum(accepted)} of {len(accepted)} orders were accepted")
sys.exit(0 if all(accepted) else 1)
