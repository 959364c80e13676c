"""Plain requests, for what the `openai` package would not send."""

import requests


def call(method, url, **options):
    with requests.Session() as session:
        session.trust_env = False  # No proxy.
        return session.request(method, url, timeout=60, **options)


def refusal_of(response):
    """The status and message of a reply, which must be in OpenAI's form for errors."""
    ((key, error),) = response.json().items()
    assert key == "error" and error.keys() == {"message", "type", "param", "code"}
    assert error["type"] == ("invalid_request_error" if response.status_code < 500 else "server_error")
    return response.status_code, error["message"]
