"""Text files as blocks of UTF-8."""

import codecs
from collections.abc import Callable, Iterator

import pyarrow as pa

from freshrank.schemas.errors import UserError
from freshrank.stores.tables.sources import File

BLOCK_BYTES = 8 << 20
MAX_ROW_BYTES = 1 << 20


def blocks(file: File, encoding: str, advance: Callable[[float], None]) -> Iterator[bytes]:
    """Runs of whole lines, each line ending in a bare line feed."""
    with file.filesystem.open_input_file(file.info.path) as raw:
        stream = pa.CompressedInputStream(raw, file.codec) if file.codec else raw
        try:
            stream = pa.transcoding_input_stream(stream, encoding or "utf-8", "utf-8")
        except LookupError:
            raise UserError(f"data.encoding names no known encoding: {encoding!r}.") from None
        done = 0
        rest = stream.read(len(codecs.BOM_UTF8)).removeprefix(codecs.BOM_UTF8)
        while more := stream.read(BLOCK_BYTES):
            advance(raw.tell() - done)
            done = raw.tell()
            data = rest + more
            # A carriage return at the very end may have its line feed in the next block.
            end = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
            rest = data[end:]
            if len(rest) > MAX_ROW_BYTES:
                raise UserError(f"{file.name} has a line over 1 MB. It needs one row a line.")
            if end:
                yield _tidy(data[:end], file)
        if rest:
            yield _tidy(rest + b"\n", file)


def _tidy(block: bytes, file: File) -> bytes:
    try:
        block.isascii() or block.decode()
    except UnicodeDecodeError as error:
        near = block[max(0, error.start - 30) : error.end + 10]
        raise UserError(
            f"{file.name} is not UTF-8, near {near!r}. Save it as UTF-8, or name its encoding, "
            "such as --set data.encoding=gb18030 (or utf-16, cp1252)."
        ) from None
    return block.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in block else block
