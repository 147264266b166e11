"""Settings from freshrank.toml, then the environment, then --set flags; the later wins."""

import difflib
import os
import re
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.inspect import DictType, LiteralType, StrType, StructType, Type, type_info

from freshrank.schemas.errors import UserError
from freshrank.schemas.settings import Settings

DEFAULT_FILE = Path("freshrank.toml")
_ROOT = type_info(Settings)
_PREFIX = "FRESHRANK_"
_OTHER_VARIABLES = ("CONFIG", "CACHE", "CONDA_MIRROR", "MAVEN_MIRROR")


def load_settings(file: Path | None = None, overrides: Sequence[str] = ()) -> Settings:
    values = _read(file) if file or DEFAULT_FILE.exists() else {}
    _check_names(values, _ROOT)
    kinds = dict(setting_kinds())
    _check_variables(list(kinds))
    for name, kind in kinds.items():
        if text := os.environ.get(environment_name(name)):
            _assign(values, name.split("."), _parse(text, kind))
    for override in overrides:
        name, equals, text = override.partition("=")
        if not equals:
            raise UserError("--set takes NAME=VALUE, such as --set kafka.partitions=8.")
        if name in kinds:
            _assign(values, name.split("."), _parse(text, kinds[name]))
            continue
        # An entry of a free-form table, whose own name may hold dots: spark.conf.spark.ui.port
        for table, kind in kinds.items():
            if isinstance(kind, DictType) and name.startswith(f"{table}."):
                path = [*table.split("."), name.removeprefix(f"{table}.")]
                _assign(values, path, _parse(text, kind.value_type))
                break
        else:
            raise _unknown(name)
    try:
        return msgspec.convert(values, Settings, strict=False)
    except msgspec.ValidationError as error:
        problem = str(error).replace("`$.", "`")
        wrong = next((kinds.get(it) for it in re.findall(r"at `(.*)`$", problem)), None)
        cure = "See docs/settings.md."
        if isinstance(wrong, LiteralType):
            cure = f"It takes {', '.join(map(repr, wrong.values))}."
        raise UserError(f"A setting is wrong: {problem}. {cure}") from None


def setting_kinds(kind: Type = _ROOT, name: str = "") -> Iterator[tuple[str, Type]]:
    """Each setting's dotted name and type."""
    if isinstance(kind, StructType):
        for field in kind.fields:
            yield from setting_kinds(field.type, f"{name}.{field.name}".lstrip("."))
    else:
        yield name, kind


def environment_name(name: str) -> str:
    return _PREFIX + name.upper().replace(".", "_")


def _check_variables(settings: list[str]) -> None:
    """Refuses what was meant as a setting. An application may have FRESHRANK_ names of its own."""
    known = [*(environment_name(it).removeprefix(_PREFIX) for it in settings), *_OTHER_VARIABLES]
    tables = tuple(f"{it.partition('.')[0].upper()}_" for it in settings if "." in it)
    for variable, value in sorted(os.environ.items()):
        name = variable.removeprefix(_PREFIX)
        if value and name != variable and name not in known:
            cutoff = 0 if name.upper().startswith(tables) else 0.8
            for close in difflib.get_close_matches(name.upper(), known, 1, cutoff):
                raise UserError(
                    f"The variable {variable} names no setting. Did you mean {_PREFIX}{close}?"
                )


def _read(file: Path | None) -> dict[str, Any]:
    file = file or DEFAULT_FILE
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read the settings in {file}: {error}") from None


def _parse(text: str, kind: Type) -> Any:
    if isinstance(kind, StrType | LiteralType):
        return text
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text


def _assign(values: dict[str, Any], path: list[str], value: Any) -> None:
    section: Any = Settings()
    for table in path[:-1]:
        section = getattr(section, table, None)
        # Setting one entry of a table keeps that table's other defaults.
        values = values.setdefault(table, dict(section) if isinstance(section, dict) else {})
        if not isinstance(values, dict):
            return  # the file's own mistake, which validation names
    values[path[-1]] = value


def _check_names(values: Any, kind: Type, prefix: str = "") -> None:
    if not isinstance(kind, StructType):
        return
    if not isinstance(values, dict):
        raise UserError(f"`{prefix[:-1]}` is a table of settings: write it as [{prefix[:-1]}].")
    fields = {field.name: field.type for field in kind.fields}
    for name, value in values.items():
        if name not in fields:
            inner = f".{next(iter(value))}" if isinstance(value, dict) and value else ""
            raise _unknown(f"{prefix}{name}{inner}")
        _check_names(value, fields[name], f"{prefix}{name}.")


def _unknown(name: str) -> UserError:
    known = [known for known, _ in setting_kinds()]
    # The right name in the wrong table, or in none, is a likelier slip than a distant spelling.
    moved = [it for it in known if it.rpartition(".")[2] == name.lower().rpartition(".")[2]]
    close = (
        difflib.get_close_matches(name.lower(), known, 1, 0.85)
        or difflib.get_close_matches(name.lower(), moved, 1, 0)
        or difflib.get_close_matches(name.lower(), known, 1)
    )
    hint = f"Did you mean `{close[0]}`?" if close else "See docs/settings.md."
    return UserError(f"There is no setting `{name}`. {hint}")
