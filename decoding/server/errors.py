"""Refusals, in OpenAI's form."""

import traceback
from typing import Any

from starlette.responses import JSONResponse

from gpt_keras_common.commands import notice, one_line


class Refusal(Exception):
    def __init__(self, status: int, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code = status, code

    @classmethod
    def of(cls, error: Exception) -> "Refusal":
        """The library calls bad input a ValueError. Anything else is a bug, which only the log describes."""
        if isinstance(error, Refusal):
            return error
        if isinstance(error, ValueError):
            return cls(400, one_line(error))
        notice("".join(traceback.format_exception(error)))
        return cls(500, "the server failed; its log says why")

    @property
    def body(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        # The message may quote a request, which need not be valid Unicode.
        message = str(self).encode(errors="replace").decode()
        return {"error": {"message": message, "type": kind, "param": None, "code": self.code}}

    def response(self) -> JSONResponse:
        may_pass = self.status in (429, 503)
        return JSONResponse(self.body, self.status, headers={"Retry-After": "2"} if may_pass else None)


def stopping() -> Refusal:
    return Refusal(503, "the server is stopping", "stopping")
