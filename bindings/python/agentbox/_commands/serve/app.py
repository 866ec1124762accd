"""The routes, and the token that guards them."""

from __future__ import annotations

import base64
import hmac
from collections.abc import Callable
from functools import partial

import prometheus_client as prometheus
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, WebSocketRoute
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocket

from agentbox._commands.serve.remote import answer_client
from agentbox._commands.serve.run_code import run_code
from agentbox._commands.serve.service import Service


def _token_in(authorization: str) -> bytes:
    """A client turns a URL's password into Basic."""
    scheme, _, value = authorization.partition(" ")
    try:
        if scheme.lower() == "basic":
            return base64.b64decode(value.strip(), validate=True).partition(b":")[2]
    except ValueError:
        return b""
    return value.strip().encode("latin-1") if scheme.lower() == "bearer" else b""


def application(service: Service, token: bytes, stop: Callable[[], None]) -> ASGIApp:
    async def health(_request: Request) -> Response:
        if service.is_spent:
            return JSONResponse({"status": "spent"}, 503)
        return JSONResponse({"status": "ok"})

    async def metrics(_request: Request) -> Response:
        text = prometheus.generate_latest(service.metrics.registry)
        return Response(text, media_type=prometheus.CONTENT_TYPE_LATEST)

    routes = Starlette(
        routes=[
            Route("/health", health),
            Route("/metrics", metrics),
            Route("/run_code", partial(run_code, service), methods=["POST"]),
            WebSocketRoute("/v1/remote", partial(answer_client, service)),
        ]
    )
    under_way = 0

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        nonlocal under_way
        given = _token_in(Headers(scope=scope).get("authorization", ""))
        if (scope["type"], scope["path"]) != ("http", "/health") and not hmac.compare_digest(given, token):
            service.metrics.refusals.labels("token").inc()
            if scope["type"] == "websocket":
                return await WebSocket(scope, receive, send).close()
            message = {"message": "give the token, as a bearer's or as the URL's password"}
            refusal = JSONResponse(message, 401, {"WWW-Authenticate": 'Basic realm="agentbox"'})
            return await refusal(scope, receive, send)
        under_way += 1
        try:
            await routes(scope, receive, send)
        finally:
            under_way -= 1
            if service.is_spent and not under_way:
                stop()

    return guarded
