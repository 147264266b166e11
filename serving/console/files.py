"""The page's own files. They hold no data, so they need no key."""

from pathlib import Path

from freshrank.serving.http import Endpoint, Reply
from freshrank.serving.http.endpoints import fixed

_FOLDER = Path(__file__).with_name("static")
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_NOTHING = "default-src 'none'; base-uri 'none'; form-action 'none'"
# With no Trusted Types policy allowed, the browser itself refuses to parse any string as markup.
_PAGE_POLICY = (
    f"{_NOTHING}; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "frame-src 'self'; frame-ancestors 'none'; require-trusted-types-for 'script'; "
    "trusted-types 'none'"
)
# A training report brings its own styles, and is shown in this frame.
_FRAME = "frame.html"
_FRAME_POLICY = f"{_NOTHING}; style-src 'unsafe-inline'; frame-ancestors 'self'"


def file_endpoints() -> list[Endpoint]:
    endpoints = []
    for file in sorted(_FOLDER.rglob("*")):
        if kind := _TYPES.get(file.suffix):
            name = file.relative_to(_FOLDER).as_posix()
            policy = _FRAME_POLICY if name == _FRAME else _PAGE_POLICY
            headers = ((b"content-security-policy", policy.encode()),)
            reply = Reply(file.read_bytes(), f"{kind}; charset=utf-8", 200, headers)
            path = "/" if name == "index.html" else f"/console/{name}"
            endpoints.append(Endpoint("GET", path, fixed(reply), "open"))
    return endpoints
