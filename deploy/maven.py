"""Pinned jars from Maven's central repository or the user's mirror of it."""

import base64
import hashlib
import os
import re
import ssl
import time
from http.client import HTTPException
from multiprocessing.pool import ThreadPool
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import Request, urlopen
from xml.etree import ElementTree

import truststore

from freshrank.deploy.cache import PINS, cached, read_pins
from freshrank.schemas.errors import UserError
from freshrank.stores.progress import progress

_ATTEMPTS = 3


def jars(name: str) -> list[Path]:
    """The jars of pins/NAME.sha256."""
    return pinned_jars(name, read_pins(PINS / f"{name}.sha256"))


def pinned_jars(name: str, pins: dict[str, str]) -> list[Path]:
    """The cached file for each repository path in `pins`, downloaded unless its SHA-256 fits."""

    def missing(folder: Path) -> list[tuple[str, str]]:
        return [pin for pin in pins.items() if _sha256(folder / Path(pin[0]).name) != pin[1]]

    def fill(folder: Path) -> None:
        wanted, source = missing(folder), repository()
        # Its threads are daemons, so Ctrl-C does not wait for a stalled download.
        with ThreadPool(8) as pool, progress(f"Downloading {name}", len(wanted)) as advance:
            for _ in pool.imap_unordered(lambda pin: _download(*source, folder, *pin), wanted):
                advance(1)

    folder = cached(name, pins, lambda folder: not missing(folder), fill)
    return [folder / Path(path).name for path in pins]


def repository() -> tuple[str, str | None]:
    """The repository's URL, and the `user:password` that it wants."""
    if url := os.environ.get("FRESHRANK_MAVEN_MIRROR"):
        login = urlsplit(url).netloc.rpartition("@")[0]
        return url.replace(f"{login}@", "", 1), unquote(login) or None
    file = Path.home() / ".m2" / "settings.xml"
    try:
        maven = ElementTree.parse(file) if file.exists() else ElementTree.Element("settings")
    except ElementTree.ParseError as error:
        raise UserError(f"Cannot read Maven's settings in {file}: {error}") from None
    for mirror in maven.iterfind("{*}mirrors/{*}mirror"):
        covers = set(_text(mirror, "mirrorOf").replace(" ", "").split(","))
        if covers & {"central", "*", "external:*"} and "!central" not in covers:
            logins = {
                _text(server, "id"): f"{_text(server, 'username')}:{_text(server, 'password')}"
                for server in maven.iterfind("{*}servers/{*}server")
            }
            return _text(mirror, "url"), logins.get(_text(mirror, "id"))

    from jgo.constants import MAVEN_CENTRAL_URL  # slow to import

    return MAVEN_CENTRAL_URL, None


def fetch(url: str, login: str | None, path: str) -> bytes:
    request = Request(f"{url.rstrip('/')}/{path}")
    if login:
        token = base64.b64encode(login.encode()).decode()
        request.add_unredirected_header("Authorization", f"Basic {token}")
    system_trust = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    with urlopen(request, timeout=30, context=system_trust) as response:
        return bytes(response.read())


def _text(element: ElementTree.Element, child: str) -> str:
    text = element.findtext(f"{{*}}{child}", "").strip()
    return re.sub(r"\$\{env\.(\w+)\}", lambda name: os.environ.get(name[1], ""), text)


def _sha256(file: Path) -> str | None:
    return hashlib.sha256(file.read_bytes()).hexdigest() if file.exists() else None


def _download(url: str, login: str | None, folder: Path, path: str, sha256: str) -> None:
    file = folder / Path(path).name
    for attempt in range(_ATTEMPTS):
        time.sleep(attempt / 2)
        try:
            content = fetch(url, login, path)
        except (OSError, HTTPException, ValueError) as error:
            problem = str(error)
            continue
        if hashlib.sha256(content).hexdigest() == sha256:
            file.write_bytes(content)
            return
        problem = "its SHA-256 is not the pinned one"
    raise UserError(
        f"Cannot download {file.name}: {problem}. Check the network, or name a Maven mirror in "
        "~/.m2/settings.xml or FRESHRANK_MAVEN_MIRROR, and run this again."
    )
