"""One broker's management API. In paths and bodies, "@" stands for this run's own prefix."""

import base64
import json
import secrets
from dataclasses import dataclass, replace
from http.client import HTTPConnection
from typing import Any, Self
from urllib.parse import quote, urlsplit

from client import Connection, Names

PREFIX = f"h{secrets.token_hex(4)}-"


@dataclass(frozen=True)
class Api:
    host: str
    port: int
    user: str = "guest"
    password: str = "guest"

    @classmethod
    def at(cls, url: str) -> Self:
        parts = urlsplit(url)
        login = parts.username or "guest", parts.password or "guest"
        return cls(parts.hostname or "127.0.0.1", parts.port or 15672, *login)

    def login(self, user: str, password: str) -> Self:
        return replace(self, user=user.replace("@", PREFIX), password=password)

    def fetch(self, method: str, path: str, body: str = "") -> tuple[int, bytes]:
        token = base64.b64encode(f"{self.user}:{self.password}".encode()).decode()
        headers = {"Authorization": f"Basic {token}", "Content-Type": "application/json"}
        connection = HTTPConnection(self.host, self.port, timeout=120)
        try:
            connection.request(method, path, body.encode(), headers)
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()

    def send(self, method: str, path: str, body: str = "") -> tuple[int, Any]:
        path, body = f"/api/{path}".replace("@", PREFIX), body.replace("@", PREFIX)
        status, content = self.fetch(method, path, body)
        return status, json.loads(content.decode().replace(PREFIX, "@") or "null")

    def must(self, method: str, path: str, body: object = None) -> Any:
        status, answer = self.send(method, path, "" if body is None else json.dumps(body))
        if status >= 300:
            raise RuntimeError(f"{method} {path} on port {self.port}: {status} {answer}")
        return answer

    async def connect(self, user: str, password: str, vhost: str) -> Connection:
        """Over AMQP."""
        listeners = self.must("GET", "overview")["listeners"]
        port = next(it["port"] for it in listeners if it["protocol"] == "amqp")
        connection = Connection(Names(), lambda *_: None)
        user, vhost = user.replace("@", PREFIX), vhost.replace("@", PREFIX)
        await connection.connect(f"amqp://{user}:{password}@{self.host}:{port}/{vhost}")
        return connection

    def clear(self) -> None:
        """Deletes all that has the prefix."""
        for kind in ("vhosts", "users", "global-parameters"):
            for item in self.must("GET", kind):
                if item["name"].startswith("@"):
                    self.must("DELETE", f"{kind}/{quote(item['name'], safe='@')}")


def own(items: list[Any]) -> list[Any]:
    """Without what others have on a RabbitMQ that was already running."""
    fields = ("vhost", "user", "name")
    places = ((item, item.get("queue") or item) for item in items)
    return [it for it, at in places if str(next(at[f] for f in fields if f in at)).startswith("@")]
