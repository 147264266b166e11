"""A Model as files: .npy for arrays, Arrow IPC for tables, and model.json for what holds them."""

import dataclasses
import json
from pathlib import Path
from typing import Any, get_args, get_type_hints

import numpy as np
import pyarrow as pa

from freshrank.core.model import Model

_LAYOUT = "model.json"


def write_model(model: Model, folder: Path) -> None:
    (folder / _LAYOUT).write_text(json.dumps(_write(model, folder, "model")))


def read_model(folder: Path) -> Model:
    """Maps the files into memory, so that processes share their pages until one writes."""
    model: Model = _read(json.loads((folder / _LAYOUT).read_bytes()), folder, _records(Model))
    return model


def _field_names(kind: Any) -> list[str]:
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    return list(getattr(kind, "_fields", ()))


def _records(hint: Any) -> dict[str, type]:
    """The dataclasses and named tuples that a type can hold. A file can name no other class."""
    if isinstance(hint, type) and _field_names(hint):
        found, parts = {hint.__name__: hint}, list(get_type_hints(hint).values())
    else:
        found, parts = {}, list(get_args(hint))
    for part in parts:
        found |= _records(part)
    return found


def _write(value: Any, folder: Path, name: str) -> list[Any]:
    if isinstance(value, np.ndarray):
        np.save(folder / f"{name}.npy", np.ascontiguousarray(value), allow_pickle=False)
        return ["array", f"{name}.npy"]
    if isinstance(value, pa.Table):
        with pa.ipc.new_file(str(folder / f"{name}.arrow"), value.schema) as file:
            file.write_table(value.combine_chunks())
        return ["table", f"{name}.arrow"]
    if isinstance(value, bytes):
        (folder / f"{name}.bin").write_bytes(value)
        return ["bytes", f"{name}.bin"]
    if names := _field_names(type(value)):
        fields = {each: _write(getattr(value, each), folder, f"{name}.{each}") for each in names}
        return ["record", type(value).__name__, fields]
    if isinstance(value, tuple):
        return ["tuple", [_write(part, folder, f"{name}.{i}") for i, part in enumerate(value)]]
    if isinstance(value, dict):
        # Files are numbered, because a key may be any text.
        parts = enumerate(value.items())
        return ["dict", [[key, _write(part, folder, f"{name}.{i}")] for i, (key, part) in parts]]
    return ["value", value.item() if isinstance(value, np.generic) else value]


def _read(node: list[Any], folder: Path, records: dict[str, type]) -> Any:
    match node:
        case ["array", name]:
            # A plain ndarray has the same numba type as the arrays that training made.
            return np.asarray(np.load(folder / Path(name).name, "c", allow_pickle=False))
        case ["table", name]:
            with pa.memory_map(str(folder / Path(name).name)) as file:
                return pa.ipc.open_file(file).read_all()
        case ["bytes", name]:
            return (folder / Path(name).name).read_bytes()
        case ["record", kind, fields]:
            return records[kind](**{k: _read(part, folder, records) for k, part in fields.items()})
        case ["tuple", parts]:
            return tuple(_read(part, folder, records) for part in parts)
        case ["dict", parts]:
            return {key: _read(part, folder, records) for key, part in parts}
        case ["value", value]:
            return value
    raise ValueError(f"unknown entry {node[:1]}")
