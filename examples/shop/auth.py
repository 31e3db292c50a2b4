"""The auth service: keeps hashes of passwords, and signs and checks tokens."""

import secrets
import sqlite3
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Annotated

import jwt
from argon2 import PasswordHasher
from argon2.exceptions import VerifyMismatchError
from fastapi import Body, FastAPI, HTTPException
from pydantic import BaseModel, Field

from shop.addresses import AUTH
from shop.service import serve, transaction

app = FastAPI()
hasher = PasswordHasher()

with transaction("auth") as db:
    db.execute("CREATE TABLE IF NOT EXISTS users (name TEXT PRIMARY KEY, hash TEXT NOT NULL)")
    db.execute("CREATE TABLE IF NOT EXISTS keys (id INTEGER PRIMARY KEY, key BLOB NOT NULL)")
    db.execute("INSERT OR IGNORE INTO keys VALUES (1, ?)", [secrets.token_bytes(32)])
    signing_key = jwt.Key.load(db.execute("SELECT key FROM keys").fetchone()["key"], "HS256")


class Login(BaseModel):
    name: str = Field(min_length=1, max_length=64)
    password: str = Field(min_length=8, max_length=256)


@app.post("/users", status_code=201)
def sign_up(login: Login) -> dict[str, str]:
    hashed = hasher.hash(login.password)
    try:
        with transaction("auth") as db:
            db.execute("INSERT INTO users VALUES (?, ?)", [login.name, hashed])
    except sqlite3.IntegrityError:
        raise HTTPException(409, "that name is taken") from None
    return {"name": login.name}


@app.post("/tokens")
def log_in(login: Login) -> dict[str, str]:
    with transaction("auth") as db:
        user = db.execute("SELECT hash FROM users WHERE name = ?", [login.name]).fetchone()
    with suppress(VerifyMismatchError):
        if user and hasher.verify(user["hash"], login.password):
            claims = {"sub": login.name, "exp": datetime.now(UTC) + timedelta(hours=1)}
            return {"token": jwt.encode(claims, signing_key, "HS256")}
    raise HTTPException(401, "wrong name or password")


@app.post("/token-checks")
def check(token: Annotated[str, Body(embed=True)]) -> dict[str, str]:
    try:
        claims = jwt.decode(token, signing_key, ["HS256"], options={"require": ["sub", "exp"]})
    except jwt.InvalidTokenError:
        raise HTTPException(401, "the token is invalid or has expired") from None
    return {"name": claims["sub"]}


with suppress(KeyboardInterrupt):
    serve(app, AUTH).join()
