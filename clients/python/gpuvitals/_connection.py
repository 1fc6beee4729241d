"""One push over TCP or a Unix socket."""

from __future__ import annotations

import json
import os
import socket
from collections.abc import Mapping
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

_TIMEOUT_SECONDS = 5


class Refused(Exception):
    """The daemon answered with an error."""


def push(url: str, body: Mapping[str, object]) -> bool:
    """False if the daemon already has this sequence of the rank, or a higher one."""
    headers = {"Content-Type": "application/json"}
    if token_file := os.environ.get("GPUVITALS_PUSH_TOKEN_FILE"):
        headers["Authorization"] = "Bearer " + _token(token_file)
    is_unix = url.startswith("unix:")
    address = "localhost" if is_unix else url.removeprefix("http://").rstrip("/")
    if "/" in address:
        raise ValueError("write the address as http://HOST:PORT or unix:PATH")
    with closing(HTTPConnection(address, timeout=_TIMEOUT_SECONDS)) as connection:
        if is_unix:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(_TIMEOUT_SECONDS)
            connection.sock.connect(url.removeprefix("unix:"))
        connection.request("POST", "/api/v1/statistics", json.dumps(body).encode(), headers)
        response = connection.getresponse()
        answer = response.read(1000).decode(errors="replace")
    if response.status != 200:
        raise Refused(f"{response.status} {answer}")
    return bool(json.loads(answer)["counted"])


def _token(file: str) -> str:
    token = Path(file).read_text(encoding="utf-8-sig").strip()
    # http.client would quote a bad header, and so the secret, in its error.
    if not (token.isascii() and token.isprintable()):
        raise ValueError(f"{file} must hold one word of ASCII")
    return token
