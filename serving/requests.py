"""Reading requests, so that even a bad one gets an answer that its sender can recognise."""

import msgspec

from freshrank.schemas.messages import MAX_LINE_BYTES, Id, Request, Response
from freshrank.stores.lines import BAD_INPUT


class _Addressed(msgspec.Struct):
    id: Id


_decode = msgspec.json.Decoder(Request).decode
_decode_id = msgspec.json.Decoder(_Addressed).decode


def read_request(value: bytes | None) -> Request | Response:
    """The request, or the error answer to it."""
    value = value or b""
    if len(value) > MAX_LINE_BYTES:
        problem = f"it is longer than {MAX_LINE_BYTES:,} bytes"
    else:
        try:
            return _decode(value)
        except BAD_INPUT as error:
            problem = str(error)[:300]
    try:
        id_: Id | None = _decode_id(value).id
    except BAD_INPUT:
        id_ = None
    return refusal(id_, None, problem)


def refusal(id_: Id | None, user: Id | None, problem: str) -> Response:
    return Response(v=1, id=id_, user=user, items=[], error=f"Bad request: {problem}")
