"""Where calls and incidents are put on record."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, field
from typing import Literal

from agentbox import _native
from agentbox._values import Data, StrPath, path_to_bytes, to_bytes, wrong_type
from agentbox.errors import PolicyError


@dataclass(frozen=True)
class AuditLog:
    path: StrPath
    _: KW_ONLY
    key: StrPath | None = None
    """An Ed25519 private key in PEM, to sign each record."""
    content: Literal["full", "hashes"] = "full"
    """How code, input, output, files and variables are recorded."""
    rotate_at: int | str = "256MiB"


@dataclass(frozen=True)
class Webhook:
    url: str = field(repr=False)  # A webhook's URL often holds a token.
    secret: Data = field(repr=False)
    """Signs each request."""
    _: KW_ONLY
    ca: StrPath | None = None
    """Certificates in PEM, trusted in place of the system's."""


def _optional_path(place: str, path: StrPath | None) -> bytes:
    """Refuses an empty path, which the library would take for none, silently turning a safeguard off."""
    if path is None:
        return b""
    if not (encoded := path_to_bytes(place, path)):
        raise PolicyError(f"{place}: the path is empty")
    return encoded


def log_fields(log: AuditLog | StrPath | None) -> tuple[bytes, bytes, bool, str]:
    if log is None:
        return b"", b"", False, str(AuditLog.rotate_at)
    if not isinstance(log, AuditLog):
        log = AuditLog(log)
    if log.content not in ("full", "hashes"):
        raise PolicyError(f'content: expected "full" or "hashes", not {log.content!r}')
    path, key = _optional_path("audit_log", log.path), _optional_path("key", log.key)
    if not path:
        raise wrong_type("audit_log", "a path", log.path)
    return path, key, log.content == "hashes", str(log.rotate_at)


def webhook_fields(webhook: Webhook | None) -> tuple[bytes, bytes, bytes]:
    if webhook is None:
        return b"", b"", b""
    if not isinstance(webhook, Webhook):
        raise wrong_type("webhook", "a Webhook(url, secret)", webhook)
    if not webhook.url:
        raise PolicyError("webhook: it has no URL")
    return to_bytes("url", webhook.url), to_bytes("secret", webhook.secret), _optional_path("ca", webhook.ca)


def syslog_socket(syslog: bool | StrPath) -> bytes:
    if isinstance(syslog, bool):
        return _native.system_log.encode() if syslog else b""
    return _optional_path("syslog", syslog)
