"""Carries a driver's requests straight to a sandbox, past the SDK's HTTP stack and the socket.

That stack is half the cost of a test that makes many runs. The tests of each cloud, of the command
line and of bad days keep it. Each cloud's `connect` takes the sandbox, a function that patches an
attribute, and `send(request, writes)`, which returns the reply, or None if that is lost.
"""

import json

import requests


def http_response(reply):
    if reply is None:
        raise requests.ConnectionError
    response = requests.Response()
    response.status_code, response.encoding = reply.status, "utf-8"
    response.headers.update(reply.headers)
    response._content = encoded(reply.body)
    return response


def encoded(body):
    return b"" if body is None else json.dumps(body).encode()
