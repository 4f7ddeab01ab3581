"""The channel to perpro: credentials, deadlines, repeats, and gRPC errors as problems."""

import base64
import ipaddress
import logging
import os
import re
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import grpc
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError, Message
from google.rpc import error_details_pb2, status_pb2

from ._errors import ProblemError, from_document, make_problem
from ._io import Io
from ._proto.problem_pb2 import Problem
from ._retry import backoff
from ._trace import trace_headers

log = logging.getLogger("perpro")
Reply = TypeVar("Reply", bound=Message)
FilePath = str | os.PathLike[str]
Authorization = Callable[[Io], Awaitable[str]]


class Connection:
    def __init__(
        self,
        url: str,
        authorization: Authorization,
        *,
        ca_file: FilePath | None,
        allow_plaintext: bool,
        timeout: float,
    ) -> None:
        if not timeout > 0:
            raise ValueError("timeout must be above zero")
        self.timeout = timeout
        self._authorization = authorization
        self._channel = _open_channel(url, ca_file, allow_plaintext)
        self._stubs: dict[str, grpc.UnaryUnaryMultiCallable[Message, Any]] = {}
        self._closed = False

    async def call(
        self,
        io: Io,
        method: str,
        request: Message,
        reply_type: type[Reply],
        *,
        timeout: float | None = None,
        long_poll: float = 0.0,
        on_doubt: Callable[[], object] = lambda: None,
    ) -> Reply:
        """Repeats the very same request until it is answered.

        `on_doubt` hears of each try that may have landed.
        """
        deadline = time.monotonic() + (timeout or self.timeout) + long_poll
        send = io.cancellable_rpc if long_poll else io.rpc
        failures = 0
        while not self._closed:
            metadata = (("authorization", await self._authorization(io)), *trace_headers().items())
            # A reply that never comes must leave time to ask again.
            limit = min(deadline - time.monotonic(), self.timeout / 3 + long_poll)
            stub = self._stub(method, reply_type)
            try:
                reply: Reply = await send(stub, request, metadata=metadata, timeout=limit)
                return reply
            except grpc.RpcError as error:
                problem, code = _problem_of(error), error.code().name
            except grpc.FutureCancelledError:
                problem, code = _unreachable(), "CANCELLED"
            if problem.next != "retry_later":
                raise problem
            on_doubt()
            failures += 1
            delay = backoff(failures, 0.01, 1.0, problem.retry_after_ms)
            if time.monotonic() + delay >= deadline:
                log.warning(
                    "%s got no answer in %d tries; the last ended with %s", method, failures, code
                )
                raise problem
            await io.sleep(delay)
        raise _unreachable()

    def _stub(self, method: str, reply_type: type[Message]) -> object:
        if method not in self._stubs:
            path = f"/perpro.v1.{method}"
            self._stubs[method] = self._channel.unary_unary(path, _serialize, reply_type.FromString)
        return self._stubs[method]

    def close(self) -> None:
        self._closed = True
        self._channel.close()


def basic(name: str, secret: str) -> Authorization:
    if not isinstance(secret, str):
        raise TypeError(f"secret must be a str, not {type(secret).__name__}")
    # A secret read from a file ends in a newline.
    header = "Basic " + base64.b64encode(f"{name}:{secret.strip()}".encode()).decode()

    async def authorization(_: Io) -> str:
        return header

    return authorization


def bearer(token: str) -> str:
    # gRPC's own complaint would quote the token.
    if not re.fullmatch(r"[!-~]+", token.strip()):
        raise ValueError("the actor token is empty, or holds characters that no token has")
    return f"Bearer {token.strip()}"


def from_proto(problem: Problem, **more: str) -> ProblemError:
    document = {
        "retryable": False,
        **MessageToDict(problem, preserving_proto_field_name=True),
        **more,
    }
    if problem.errors:
        document["errors"] = [
            {"pointer": error.pointer, "detail": error.detail} for error in problem.errors
        ]
    return from_document(document)


def _serialize(request: Message) -> bytes:
    return request.SerializeToString()


def _unreachable() -> ProblemError:
    return make_problem(
        "unavailable", "The authorization service did not answer. Repeat the same request shortly."
    )


def _problem_of(error: Any) -> ProblemError:
    problem, info = Problem(), error_details_pb2.ErrorInfo()
    trailers = dict(error.trailing_metadata() or ())
    try:
        for detail in status_pb2.Status.FromString(
            trailers.get("grpc-status-details-bin", b"")
        ).details:
            detail.Unpack(problem)
            detail.Unpack(info)
    except DecodeError:
        return _unreachable()
    if problem.type.endswith(":exchange-refused"):
        return from_proto(problem, error=info.reason.lower())
    return from_proto(problem) if problem.type else _unreachable()


def _address(url: str) -> tuple[str, str, int]:
    """The scheme, host and port. No error quotes the URL, which may hold a misplaced secret."""
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        raise _malformed("its host or port cannot be read") from None
    if parts.scheme not in ("http", "https"):
        raise _malformed("it does not begin with https:// or http://")
    if "@" in parts.netloc:
        raise _malformed("it holds credentials")
    if not parts.hostname or not re.fullmatch(r"[\w.:%-]+", parts.hostname):
        raise _malformed("its host is missing, or is no name or IP address")
    if port == 0:
        raise _malformed("its port is 0")
    if parts.path.strip("/") or parts.query:
        raise _malformed("it has a path or a query")
    return parts.scheme, parts.hostname, port or (443 if parts.scheme == "https" else 80)


def _malformed(cause: str) -> ValueError:
    return ValueError(f"url must be https://HOST[:PORT] or http://HOST[:PORT], but {cause}")


def _open_channel(url: str, ca_file: FilePath | None, allow_plaintext: bool) -> grpc.Channel:
    scheme, host, port = _address(url)
    target = f"dns:///[{host}]:{port}" if ":" in host else f"dns:///{host}:{port}"
    options = [
        ("grpc.initial_reconnect_backoff_ms", 100),
        ("grpc.max_reconnect_backoff_ms", 1000),
        ("grpc.max_receive_message_length", 64 << 20),
    ]
    if _is_loopback(host):
        # A proxy from the environment would carry the secret off the machine.
        options.append(("grpc.enable_http_proxy", 0))
    if scheme == "https":
        roots = None if ca_file is None else Path(ca_file).read_bytes()
        return grpc.secure_channel(target, grpc.ssl_channel_credentials(roots), options)
    if ca_file is not None:
        raise ValueError("ca_file needs an https:// url")
    if not (allow_plaintext or _is_loopback(host)):
        raise ValueError(
            "http:// would send secrets in the clear; use https://, or pass allow_plaintext=True"
        )
    return grpc.insecure_channel(target, options)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
