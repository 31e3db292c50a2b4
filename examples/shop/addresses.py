"""Loopback only. Before you open these to a network, add TLS and limits on size and rate."""

from httpx import URL

AUTH = URL("http://127.0.0.1:8001")
PRODUCTS = URL("http://127.0.0.1:8002")
ORDERS = URL("http://127.0.0.1:8003")
