"""Who may call: no page on another origin, and only holders of the key if there is one."""

import hmac
import re
from ipaddress import ip_address

from starlette.responses import Response as Reply
from starlette.types import ASGIApp, Receive, Scope, Send

from freshrank.serving.http_replies import error_reply

PROBES = ("/healthz", "/readyz")
_HOST = re.compile(r"(?:\[(.*)\]|([^:]*))(?::[0-9]*)?")


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


class Guard:
    def __init__(self, app: ASGIApp, on_loopback: bool, key: str) -> None:
        self._app, self._key = app, key.encode(errors="surrogateescape")
        # A page that points its own name at this machine (DNS rebinding) sends that name as Host.
        # A key keeps such a page out anyway, and so lets a proxy or a Service use any name.
        self._checks_host = on_loopback and not key

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._refusal(scope) or self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> Reply | None:
        headers: dict[bytes, bytes] = dict(scope["headers"])
        host = headers.get(b"host", b"")
        if self._checks_host and not _names_loopback(host):
            return error_reply(403, "The Host header must be localhost or a loopback address.")
        # An image or script tag sends no Origin, but does say where it is from.
        foreign = headers.get(b"sec-fetch-site", b"none") not in (b"none", b"same-origin")
        if foreign or headers.get(b"origin") not in (None, b"http://" + host, b"https://" + host):
            return error_reply(403, "A page on another origin may not call. Call from a server.")
        if self._key and scope["path"] not in PROBES:
            scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
            if not (scheme.lower() == b"bearer" and hmac.compare_digest(given.strip(), self._key)):
                problem = "The API key is missing or wrong. Send `Authorization: Bearer KEY`."
                return error_reply(401, problem, {"www-authenticate": "Bearer"})
        return None


def _names_loopback(host: bytes) -> bool:
    parts = _HOST.fullmatch(host.decode("latin-1"))
    return parts is not None and is_loopback(parts[1] or parts[2] or "")
