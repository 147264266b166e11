"""Who may call: no page on another origin, and only holders of a key where one is needed."""

import functools
import hmac
import re
from ipaddress import ip_address

from starlette.types import ASGIApp, Receive, Scope, Send

from freshrank.schemas.errors import UserError
from freshrank.schemas.settings.serve import ServeSettings
from freshrank.serving.http.endpoints import Access
from freshrank.serving.http.replies import HttpError

_HOST = re.compile(r"(?:\[(.*)\]|([^:]*))(?::[0-9]*)?")
_PROXY_HEADERS = frozenset({b"forwarded", b"x-forwarded-for", b"x-real-ip", b"via"})


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


@functools.lru_cache(64)
def _names_loopback(host: bytes) -> bool:
    parts = _HOST.fullmatch(host.decode("latin-1"))
    return parts is not None and is_loopback(parts[1] or parts[2] or "")


class SameOrigin:
    """A page that points its own name at this machine (DNS rebinding) sends that name as Host."""

    def __init__(self, app: ASGIApp, checks_host: bool) -> None:
        self._app, self._checks_host = app, checks_host

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if problem := self._refusal(scope):
            await HttpError(403, problem).reply().send(send)
        else:
            await self._app(scope, receive, send)

    def _refusal(self, scope: Scope) -> str | None:
        headers: dict[bytes, bytes] = dict(scope["headers"])
        host = headers.get(b"host", b"")
        if self._checks_host and not _names_loopback(host):
            return "The Host header must be localhost or a loopback address."
        # An image or script tag sends no Origin, but does say where it is from.
        foreign = headers.get(b"sec-fetch-site", b"none") not in (b"none", b"same-origin")
        if foreign and scope["path"] == "/" and headers.get(b"sec-fetch-dest") == b"document":
            foreign = False  # a link to the console
        if foreign or headers.get(b"origin") not in (None, b"http://" + host, b"https://" + host):
            return "A page on another origin may not call. Call from a server."
        return None


class ApiKeys:
    """With neither key set, whoever is on this machine may make any call."""

    def __init__(self, settings: ServeSettings) -> None:
        self._public, self._admin = (
            key.strip().encode(errors="surrogateescape")
            for key in (settings.api_key, settings.admin_key)
        )
        if not (self._public or is_loopback(settings.host)):
            raise UserError(
                f"`serve.host` is {settings.host}, which is not loopback, so HTTP needs a key. "
                "Set FRESHRANK_SERVE_API_KEY (`serve.api_key`) to a long random string."
            )
        if self._admin and self._admin == self._public:
            raise UserError("`serve.admin_key` is the same as `serve.api_key`. Give each its own.")

    def needed(self, access: Access) -> bool:
        return access != "open" and bool(self._public or (self._admin and access == "admin"))

    def check(self, access: Access, headers: dict[bytes, bytes]) -> None:
        # A proxy's callers are not on this machine, though the proxy is.
        if access == "admin" and not self._admin:
            if self._public or not _PROXY_HEADERS.isdisjoint(headers):
                problem = "Admin calls are off. Set FRESHRANK_SERVE_ADMIN_KEY (`serve.admin_key`)."
                raise HttpError(403, problem)
        elif self.needed(access):
            scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
            given = given.strip() if scheme.lower() == b"bearer" else b""
            public, admin = (
                bool(key) and hmac.compare_digest(given, key) for key in (self._public, self._admin)
            )
            if not (public or admin):
                name = "admin" if access == "admin" else "API"
                problem = f"The {name} key is missing or wrong. Send `Authorization: Bearer KEY`."
                raise HttpError(401, problem)
            if access == "admin" and not admin:
                raise HttpError(403, "This call needs the admin key, not the API key.")
