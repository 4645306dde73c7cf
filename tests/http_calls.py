"""Calling a worker over HTTP/1.1, with nothing added to a request that the test did not ask for."""

import http.client
import json
from typing import NamedTuple


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self):
        """Strictly: Python's reader would also take NaN and Infinity, which others do not."""
        return json.loads(self.body, parse_constant=_refuse)


def _refuse(word):
    raise ValueError(f"{word} is not JSON")


def connect(address, timeout=60):
    return http.client.HTTPConnection(address, timeout=timeout)


def ask(connection, path, body=None, headers=None, method=None):
    """GET `path` or, with a `body` of bytes or of what JSON can hold, POST it."""
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    connection.request(method or ("GET" if body is None else "POST"), path, data, headers or {})
    response = connection.getresponse()
    return Reply(response.status, response.headers, response.read())


def call(worker, *request, **options):
    """`ask`, on a connection of its own."""
    connection = connect(worker.address)
    try:
        return ask(connection, *request, **options)
    finally:
        connection.close()
