"""uvicorn in a thread of its own, which leaves the main thread to the model and to Ctrl-C."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from decoding.server.app import Status, create_app
from decoding.server.guard import Access

_GRACE_SECONDS = 2  # For replies that are still being sent when the server stops.


@contextmanager
def listening(status: Status, access: Access, port: int) -> Iterator[str]:
    """Answers requests meanwhile, and gives the address. Port 0 is any that is free."""
    is_ipv6 = ":" in access.host
    try:
        listener = socket.create_server(
            (access.host, port), family=socket.AF_INET6 if is_ipv6 else socket.AF_INET
        )
    except OSError as error:
        raise OSError(
            f"cannot listen on {access.host}, port {port}: {error.strerror}; give another --port or --host"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # A token must not wait for the next.
    config = uvicorn.Config(
        create_app(status, access),
        log_level="critical",
        lifespan="off",
        ws="none",
        proxy_headers=False,
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    with listener:
        address = f"http://{f'[{access.host}]' if is_ipv6 else access.host}:{listener.getsockname()[1]}"
        thread.start()
        try:
            yield address
        finally:
            server.should_exit = True
            thread.join()
