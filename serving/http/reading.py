"""A call's query or body, as the type that its endpoint takes."""

from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qsl

import msgspec
from msgspec.inspect import IntType, StrType, StructType, type_info
from starlette.types import Receive

from freshrank.core.ids import id_key
from freshrank.schemas.calls import MAX_BODY_BYTES
from freshrank.serving.http.replies import HttpError

Reader = Callable[[bytes], Any]


def query_reader(kind: Any) -> Reader:
    described = type_info(kind)
    assert isinstance(described, StructType)
    is_id = {
        it.encode_name: {IntType, StrType} <= set(map(type, _choices(it.type)))
        for it in described.fields
    }

    def read(query: bytes) -> Any:
        fields: dict[str, str | int] = {}
        try:
            # A parameter with no value is as good as absent.
            for name, text in parse_qsl(query.decode(), errors="strict"):
                if name not in is_id:
                    raise ValueError(f"`{name[:40]}` is not one of {', '.join(is_id)}")
                if name in fields:
                    raise ValueError(f"`{name}` is given twice")
                # An id that is written as an integer is that integer.
                fields[name] = number if is_id[name] and (number := id_key(text)) >= 0 else text
            return msgspec.convert(fields, kind, strict=False)
        except UnicodeDecodeError:
            problem = "it is not UTF-8"
        except (ValueError, msgspec.ValidationError) as error:
            problem = str(error).replace("`$.", "`")
        raise HttpError(400, f"Bad query: {problem}.")

    return read


def _choices(kind: Any) -> list[Any]:
    """The members of a union, without their descriptions."""
    if hasattr(kind, "types"):
        return [choice for member in kind.types for choice in _choices(member)]
    return _choices(kind.type) if hasattr(kind, "type") else [kind]


def body_reader(kind: Any) -> Reader:
    decode = msgspec.json.Decoder(kind).decode

    def read(body: bytes) -> Any:
        try:
            return decode(body)
        except RecursionError:
            problem = "the JSON nests too deep"
        except (msgspec.DecodeError, ValueError) as error:
            problem = str(error)[:300]
        raise HttpError(400, f"Bad body: {problem}.")

    return read


def body_size(headers: dict[bytes, bytes]) -> int:
    """The most bytes that the body can have."""
    # A browser asks before it sends this type to another origin, and is never given leave.
    if headers.get(b"content-type", b"").partition(b";")[0].strip().lower() != b"application/json":
        raise HttpError(415, "Send JSON, with the header `Content-Type: application/json`.")
    if (size := int(headers.get(b"content-length", MAX_BODY_BYTES))) > MAX_BODY_BYTES:
        raise _too_long()
    return size


async def receive_body(receive: Receive) -> bytes:
    body = bytearray()
    while (part := await receive())["type"] == "http.request":
        body += part["body"]
        if len(body) > MAX_BODY_BYTES:
            raise _too_long()
        if not part["more_body"]:
            return bytes(body.removeprefix(b"\xef\xbb\xbf"))
    raise HttpError(400, "The connection closed before the body ended.")


def _too_long() -> HttpError:
    return HttpError(413, f"The body is longer than {MAX_BODY_BYTES:,} bytes. Split the call.")
