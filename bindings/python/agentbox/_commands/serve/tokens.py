"""The server's tokens, and which caller a request belongs to."""

from __future__ import annotations

import base64
import hmac
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from agentbox import PolicyError

_MAIN_VARIABLE = "AGENTBOX_TOKEN"


@dataclass(frozen=True)
class Caller:
    tenant: str | None
    """The only tenant that this caller may act for. None for the main token, which may name any."""

    def names(self, given: dict[str, Any]) -> dict[str, Any]:
        return given if self.tenant is None else given | {"tenant": self.tenant}

    def check_tenant(self, named: bytes) -> None:
        if self.tenant is not None and named != self.tenant.encode():
            raise PolicyError(f"tenant: this token is for {self.tenant!r} alone")


def _read_token(variable: str) -> bytes:
    token = os.environb.get(os.fsencode(variable), b"")
    if not token or not all(0x20 < letter < 0x7F for letter in token):
        # Do not print a tenant's variable name: the operator may have given the token itself by mistake.
        place = (
            f"${variable}" if variable == _MAIN_VARIABLE else "the variable that each --tenant-token names"
        )
        raise PolicyError(
            f"serve: set {place} to a secret in ASCII with no spaces, as from: openssl rand -hex 32"
        )
    return token


def _token_in(authorization: str) -> bytes:
    """Extracts the token. Basic is accepted because clients send a URL's password that way."""
    scheme, _, value = authorization.partition(" ")
    try:
        if scheme.lower() == "basic":
            return base64.b64decode(value.strip(), validate=True).partition(b":")[2]
    except ValueError:
        return b""
    return value.strip().encode("latin-1") if scheme.lower() == "bearer" else b""


class Tokens:
    def __init__(self, of_tenants: Sequence[str]) -> None:
        """Each of `of_tenants` is TENANT=VARIABLE. If there are any, the main token is optional."""
        self._callers: dict[bytes, Caller] = {}
        for each in of_tenants:
            tenant, _, variable = each.rpartition("=")
            if not tenant or not variable:
                raise PolicyError("--tenant-token: give TENANT=VARIABLE, as in acme=ACME_TOKEN")
            self._add(variable, Caller(tenant))
        main_is_tied = any(each.endswith(f"={_MAIN_VARIABLE}") for each in of_tenants)
        if not of_tenants or (os.environ.get(_MAIN_VARIABLE) and not main_is_tied):
            self._add(_MAIN_VARIABLE, Caller(None))

    def _add(self, variable: str, caller: Caller) -> None:
        if self._callers.setdefault(_read_token(variable), caller) != caller:
            raise PolicyError(f"serve: the token in ${variable} is also another's; give each its own")

    def caller_of(self, authorization: str) -> Caller | None:
        given = _token_in(authorization)
        matches = [caller for token, caller in self._callers.items() if hmac.compare_digest(given, token)]
        return matches[0] if matches else None
