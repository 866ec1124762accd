"""The routes, and the token that guards them."""

from __future__ import annotations

import contextlib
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

from agentbox._commands.serve.connections import Acceptor
from agentbox._commands.serve.remote import answer_client
from agentbox._commands.serve.run_code import run_code
from agentbox._commands.serve.service import Service
from agentbox._commands.serve.tokens import Tokens


def application(service: Service, tokens: Tokens, acceptor: Acceptor, stop: Callable[[], None]) -> ASGIApp:
    async def health(_request: Request) -> Response:
        # A connection with no token would soon be dropped, perhaps in the middle of a request.
        closing = {"Connection": "close"}
        if service.is_spent:
            return JSONResponse({"status": "spent"}, 503, closing)
        return JSONResponse({"status": "ok"}, headers=closing)

    async def metrics(request: Request) -> Response:
        if request.state.caller.tenant is not None:
            return JSONResponse(
                {"message": "the metrics are of all tenants, so they need the main token"}, 403
            )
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
        caller = scope["state"]["caller"] = tokens.caller_of(Headers(scope=scope).get("authorization", ""))
        if caller is None and (scope["type"], scope["path"]) != ("http", "/health"):
            service.metrics.refusals.labels("token").inc()
            if scope["type"] == "websocket":
                return await WebSocket(scope, receive, send).close()
            message = {"message": "give the token, as a bearer's or as the URL's password"}
            refusal = JSONResponse(message, 401, {"WWW-Authenticate": 'Basic realm="agentbox"'})
            return await refusal(scope, receive, send)
        under_way += 1
        try:
            with acceptor.serving(scope["state"]["connection"]) if caller else contextlib.nullcontext():
                await routes(scope, receive, send)
        finally:
            under_way -= 1
            if service.is_spent and not under_way:
                stop()

    return guarded
