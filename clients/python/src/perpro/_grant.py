"""A delegation's tokens: exchange, narrowing, renewal and revocation."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from ._connection import Connection
from ._errors import ProblemError, make_problem
from ._io import Io
from ._json import from_json, to_json
from ._proto import token_pb2 as pb

Limits = Sequence[Mapping[str, Any]]

_RENEW_AT = 0.8
_SUBJECT_EXPIRED = "subject-token-expired"


@dataclass(frozen=True, kw_only=True)
class Tool:
    """A tool as a model is shown it. Call it as `f"{backend}/{name}"`."""

    backend: str
    name: str
    description: str
    input_schema: dict[str, Any]
    risk: str


@dataclass(frozen=True)
class _Token:
    text: str = field(repr=False)
    renew_at: float
    expired_by: float


def terms(
    backends: Sequence[str],
    scope: str | None,
    limits: Limits | None,
    ttl: float | None,
    task: str = "",
) -> pb.ExchangeTokenRequest:
    # To perpro an empty scope is an omitted one, and so the widest.
    if scope is not None and not scope.strip():
        raise ValueError("scope is empty; leave it out to get all that can be granted")
    if isinstance(backends, str):
        raise TypeError("backends must be a list of names")
    request = pb.ExchangeTokenRequest(audience=backends, scope=scope or "", task=task)
    if limits is not None:
        request.authorization_details_json = to_json(limits)
    if ttl is not None:
        request.ttl.FromTimedelta(timedelta(seconds=ttl))
    return request


class Grant:
    def __init__(
        self,
        io: Io,
        connection: Connection,
        subject: str | Callable[[], Any],
        asked: pb.ExchangeTokenRequest,
    ) -> None:
        self.io, self.connection = io, connection
        self._subject, self._asked = subject, asked
        self._locked = io.lock()
        # The last is in use. Earlier ones are kept while they live, so that `revoke` can end them
        # too.
        self._roots: list[_Token] = []
        self._narrowed: dict[str, _Token] = {}
        self._stale = True
        self._revoked = False

    @property
    def id(self) -> str:
        return self._asked.delegation_id

    @property
    def refresh_token(self) -> str:
        return self._asked.refresh_token

    async def root(self) -> str:
        async with self._locked():
            return (await self._fresh_root()).text

    async def token(self, backend: str) -> str:
        async with self._locked():
            root = await self._fresh_root()
            if list(self._asked.audience) == [backend]:
                return root.text
            # It expires with the root, and is dropped when the root is renewed.
            if backend not in self._narrowed:
                narrowed = await self._narrow(root, terms([backend], None, None, None))
                self._narrowed[backend] = narrowed
            return self._narrowed[backend].text

    def note_expired(self, token: str) -> None:
        """A token that has been replaced since is no reason to renew again."""
        if any(token == held.text for held in (*self._roots[-1:], *self._narrowed.copy().values())):
            self._stale = True

    async def hand_over(self, asked: pb.ExchangeTokenRequest) -> str:
        # The sub-agent cannot renew, so it gets a token with its whole life ahead.
        async with self._locked():
            self._stale = True
            token = await self._narrow(await self._fresh_root(), asked)
            return token.text

    async def tools(self) -> list[Tool]:
        request = pb.ListToolsRequest(token=await self.root())
        reply = await self.connection.call(
            self.io, "TokenService/ListTools", request, pb.ListToolsResponse
        )
        return [
            Tool(
                backend=tool.backend,
                name=tool.name,
                description=tool.description,
                input_schema=from_json(tool.input_schema_json),
                risk=tool.risk,
            )
            for tool in reply.tools
        ]

    async def revoke(self) -> None:
        self._revoked = True
        async with self._locked():
            if self.refresh_token:
                # This ends the delegation, and with it every token.
                await self._revoke_token(self.refresh_token)
                self._roots.clear()
            while self._roots:
                await self._revoke_token(self._roots[-1].text)
                self._roots.pop()

    async def _revoke_token(self, token: str) -> None:
        request = pb.RevokeTokenRequest(token=token)
        await self.connection.call(
            self.io, "TokenService/RevokeToken", request, pb.RevokeTokenResponse
        )

    async def _fresh_root(self) -> _Token:
        if self._revoked:
            raise make_problem(
                "token-revoked", "The runtime revoked this delegation's tokens. Stop."
            )
        if self._stale or time.time() >= self._roots[-1].renew_at:
            root, reply = await self._exchange_subject()
            self._asked.delegation_id = reply.delegation_id
            self._asked.refresh_token = reply.refresh_token
            self._roots = [*(old for old in self._roots if old.expired_by > time.time()), root]
            self._narrowed, self._stale = {}, False
        return self._roots[-1]

    async def _narrow(self, root: _Token, asked: pb.ExchangeTokenRequest) -> _Token:
        """Exchanges the root token, and renews that once if perpro finds it expired."""
        try:
            token, _ = await self._exchange(root.text, asked)
            return token
        except ProblemError as refused:
            if refused.reason != _SUBJECT_EXPIRED:
                raise
        self._stale = True
        renewed = await self._fresh_root()
        token, _ = await self._exchange(renewed.text, asked)
        return token

    async def _exchange_subject(self) -> tuple[_Token, pb.ExchangeTokenResponse]:
        """Exchanges the subject token, and once more if it has expired and there is a newer one."""
        subject = await self._subject_token()
        try:
            return await self._exchange(subject, self._asked)
        except ProblemError as refused:
            if refused.reason != _SUBJECT_EXPIRED:
                raise
            newer = await self._subject_token()
            if newer == subject:
                raise
        return await self._exchange(newer, self._asked)

    async def _subject_token(self) -> str:
        """Empty where the refresh token takes its place."""
        if self.refresh_token:
            return ""
        if isinstance(self._subject, str):
            return self._subject
        token: str = await self.io.resolve(self._subject())
        return token

    async def _exchange(
        self, subject: str, asked: pb.ExchangeTokenRequest
    ) -> tuple[_Token, pb.ExchangeTokenResponse]:
        request = pb.ExchangeTokenRequest(subject_token=subject)
        request.MergeFrom(asked)
        # The wall clock, because the monotonic one stands still while a machine sleeps.
        began = time.time()
        reply = await self.connection.call(
            self.io, "TokenService/ExchangeToken", request, pb.ExchangeTokenResponse
        )
        # `expires_in` counts from a whole second, so it can be up to one too long.
        renew_at = began + (reply.expires_in - 1) * _RENEW_AT
        return _Token(reply.access_token, renew_at, time.time() + reply.expires_in + 1), reply
