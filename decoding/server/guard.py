"""Who may talk to the server.

Any web page can make a browser send a request to this machine. The Origin header tells which page it was.
A page can also point its own name at this machine (DNS rebinding), which shows in the Host header.
"""

import ipaddress
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from decoding.server.errors import Refusal

_HOST = re.compile(r"(?:\[(?P<bracketed>[^\]]+)\]|(?P<plain>[^:]+))(?::\d+)?")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@dataclass(frozen=True)
class Access:
    host: str = "127.0.0.1"  # The address that the server listens on.
    api_key: str | None = None
    origins: Sequence[str] = ()  # Those of other pages that may call it, or "*".

    def __post_init__(self) -> None:
        if not self.api_key and not is_loopback(self.host):
            raise ValueError(
                f"other machines could reach {self.host!r}, so it needs a key: "
                "set GPT_KERAS_API_KEY, or give --api_key"
            )
        if self.api_key and not re.fullmatch(r"[!-~]+", self.api_key):
            raise ValueError("an API key must be ASCII, without spaces, so that a header can hold it")
        for origin in self.origins:
            if not re.fullmatch(r"\*|null|[a-z-]+://[^/\s]+", origin):
                raise ValueError(f"an origin looks like http://localhost:8080, with no path; got {origin!r}")

    def check(self, path: str, headers: Headers) -> None:
        host, origin = headers.get("host", ""), headers.get("origin")
        named = _HOST.fullmatch(host)
        # On another address the server has names that it cannot know, and there the key protects it.
        if is_loopback(self.host) and not (named and is_loopback(named["bracketed"] or named["plain"])):
            raise Refusal(403, f"this server answers to localhost, not to {host!r:.80}", "host_not_allowed")
        allowed = (None, f"http://{host}", f"https://{host}", *self.origins)
        if origin not in allowed and "*" not in self.origins:
            message = f"a page of {origin!r:.80} may call this server only if --allow_origin names it"
            raise Refusal(403, message, "origin_not_allowed")
        if self.api_key and path.startswith("/v1/"):
            scheme, _, key = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not secrets.compare_digest(key.encode(), self.api_key.encode()):
                raise Refusal(401, "the API key is missing or wrong", "invalid_api_key")


class Guard:
    """Middleware that lets through only what `access` allows."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self._app
        try:
            self._access.check(scope["path"], Headers(scope=scope))
        except Refusal as refusal:
            answer = refusal.response()
        await answer(scope, receive, send)
