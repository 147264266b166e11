"""What every command shares: settings, --json, and errors without a traceback."""

import atexit
import functools
import gc
import inspect
import re
import signal
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from freshrank.cli.sandbox import join_running_demo
from freshrank.schemas.errors import UserError
from freshrank.schemas.messages import MAX_ID_LENGTH, Id
from freshrank.schemas.settings import Settings
from freshrank.stores.logs import report_error, start_logging
from freshrank.stores.settings_file import load_settings


@dataclass(frozen=True)
class Context:
    settings: Settings
    json: bool
    options: Sequence[str] = ()  # the flags that give a child command the same settings

    def emit(self, record: object, text: str) -> None:
        """Prints one result: `record` as a JSON line under --json, and otherwise `text`."""
        print(msgspec.json.encode(record).decode() if self.json else text, flush=True)


def typed_id(text: str) -> Id:
    """An id from the command line: an integer if it is written as one."""
    if not 0 < len(text) <= MAX_ID_LENGTH or text != text.encode(errors="replace").decode():
        raise UserError(f"An id is 1 to {MAX_ID_LENGTH} characters of UTF-8.")
    return int(text) if re.fullmatch(r"0|[1-9][0-9]{0,17}", text) else text


def _option(name: str, kind: Any, default: object, *flags: str, **how: Any) -> inspect.Parameter:
    annotation = Annotated[kind, typer.Option(*flags, **how)]
    keyword = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, keyword, default=default, annotation=annotation)


_SHARED_OPTIONS = [
    _option("as_json", bool, False, "--json", help="Print JSON Lines and nothing else."),
    _option(
        "config",
        Path | None,
        None,
        "--config",
        envvar="FRESHRANK_CONFIG",
        help="Settings file, in place of ./freshrank.toml.",
    ),
    _option("overrides", list[str] | None, None, "--set", metavar="NAME=VALUE", help="A setting."),
]


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Turns `function(context, ...)` into a command with the shared options.

    Commands import what they need inside their bodies, so that --help stays quick.
    """

    @functools.wraps(function)
    def run(as_json: bool, config: Path | None, overrides: list[str] | None, **own: Any) -> None:
        # Being terminated or hung up on cleans up as Ctrl-C does.
        for stop in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop, signal.default_int_handler)
        if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
            signal.signal(signal.SIGHUP, signal.default_int_handler)
        # Imports build many objects and no garbage. Collections would walk them often, and at exit.
        gc.set_threshold(20_000)
        atexit.register(gc.freeze)
        settings = Settings()
        try:
            settings = load_settings(config, overrides or ())
            start_logging(settings, function.__name__)
            settings = join_running_demo(settings)
            options = [f"--set={override}" for override in overrides or ()]
            options += [f"--config={config.absolute()}"] if config else []
            function(Context(settings, as_json, options), **own)
        except UserError as error:
            report_error(settings, str(error))
            raise typer.Exit(1) from None

    parameters = [*list(inspect.signature(function).parameters.values())[1:], *_SHARED_OPTIONS]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
