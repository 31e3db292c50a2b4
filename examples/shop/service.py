"""What the three services share: addresses, the order message, storage and checking a login."""

import socket
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated
from uuid import UUID

import httpx
import uvicorn
from fastapi import Depends, FastAPI, HTTPException
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, Field

from shop.addresses import AUTH

QUEUE = "shop.orders"
DATA = Path("shop-data")

auth_service = httpx.Client(base_url=AUTH, trust_env=False)


class Order(BaseModel):
    id: UUID
    customer: str
    product: str
    cents: int = Field(gt=0, lt=2**63)  # The most that SQLite holds.


@contextmanager
def transaction(database: str) -> Iterator[sqlite3.Connection]:
    """When the block ends, its changes are on disk."""
    DATA.mkdir(mode=0o700, exist_ok=True)
    with closing(sqlite3.connect(DATA / f"{database}.db", timeout=30)) as db, db:
        db.row_factory = sqlite3.Row
        db.execute("PRAGMA synchronous = EXTRA")
        yield db


Bearer = Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]


def ask_auth_service(bearer: Bearer) -> str:
    """Whose token this is. Only the auth service has the key that signed it."""
    try:
        response = auth_service.post("/token-checks", json={"token": bearer.credentials})
    except httpx.TransportError:
        raise HTTPException(503, "the auth service is away") from None
    if response.status_code == 401:
        raise HTTPException(401, "log in again")
    return str(response.raise_for_status().json()["name"])


Customer = Annotated[str, Depends(ask_auth_service)]


def serve(app: FastAPI, address: httpx.URL) -> threading.Thread:
    """Serves HTTP in the background, for as long as the main thread lives."""
    listener = socket.create_server((address.host, address.port))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    print(f"listening on {address}")
    return thread
