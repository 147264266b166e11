"""A process's log on stderr, as text or JSON Lines, with the settings' secrets blanked out."""

import io
import logging
import re
import sys
import threading
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any
from urllib.parse import unquote

import msgspec

from freshrank.schemas.settings import Settings

log = logging.getLogger("freshrank")

_SECRET_NAME = re.compile(r"(password|secret|token|jaas\.config|[._]key)$", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"(://[^/:@\s]*:|[?&]\w*password=)((?<=:)[^/\s]+(?=@)|(?<==)[^&\s]+)")
_SHORTEST_SECRET = 6  # blanking a shorter one would garble ordinary words, and so give it away


class Redactor:
    def __init__(self, settings: Settings) -> None:
        secrets = {
            it for it in _secrets(msgspec.to_builtins(settings)) if len(it) >= _SHORTEST_SECRET
        }
        self._secrets = sorted(secrets, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return _URL_PASSWORD.sub(r"\1***", text)


def _secrets(table: dict[str, Any]) -> Iterator[str]:
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _secrets(value)
        elif isinstance(value, str):
            if _SECRET_NAME.search(name):
                yield value.strip()
            for _, password in _URL_PASSWORD.findall(value):
                yield from (password, unquote(password))


class _Text(logging.Formatter):
    def __init__(self, redact: Redactor) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s", "%H:%M:%S")
        self._redact = redact

    def format(self, record: logging.LogRecord) -> str:
        return self._redact(super().format(record))


class _Json(logging.Formatter):
    """Adds a record's `extra={"fields": {...}}`."""

    def __init__(self, redact: Redactor, command: str) -> None:
        super().__init__()
        self._redact, self._command = redact, command

    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.fromtimestamp(record.created, UTC)
        line = {
            "time": moment.isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "command": self._command,
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        line |= {k: v for k, v in getattr(record, "fields", {}).items() if k not in line}
        return msgspec.json.encode({k: self._safe(v) for k, v in line.items()}).decode()

    def _safe(self, value: object) -> object:
        if value is None or type(value) in (bool, int, float):
            return value
        return self._redact(str(value)).encode(errors="backslashreplace").decode()


class _Narration(io.StringIO):
    """Stands in for stderr, so that progress lines become log records too."""

    def write(self, text: str) -> int:
        if text.strip():
            log.info("%s", text.strip())
        return len(text)


def start_logging(settings: Settings, command: str) -> None:
    as_json, redact = settings.log.format == "json", Redactor(settings)
    handler, libraries = logging.StreamHandler(), logging.StreamHandler()
    for each in (handler, libraries):
        each.setFormatter(_Json(redact, command) if as_json else _Text(redact))
    log.handlers, log.propagate = [handler], False
    log.setLevel(settings.log.level.upper())
    # Libraries stay at warnings whatever our level, since their debug lines hold credentials.
    libraries.setLevel(max(log.level, logging.WARNING))
    logging.lastResort, logging.getLogger("py.warnings").handlers = libraries, [libraries]
    logging.captureWarnings(True)
    sys.excepthook = lambda *error: log.critical("Stopped by a fault.", exc_info=error)
    threading.excepthook = lambda it: log.error("A thread stopped.", exc_info=it.exc_value)
    if as_json:
        from freshrank.stores.progress import stderr

        stderr.file = _Narration()


def report_error(settings: Settings, message: str) -> None:
    """The last line of a command that a user's mistake has stopped."""
    if settings.log.format == "json":
        log.error("%s", message)
    else:
        print(f"error: {Redactor(settings)(message)}", file=sys.stderr)
