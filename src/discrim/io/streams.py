"""Byte streams: decompression, transcoding to UTF-8, and splitting into blocks at row boundaries."""

import codecs
import io
import math
import re
from collections.abc import Generator, Iterator
from importlib import import_module
from pathlib import Path
from typing import IO, cast
lazy import zipfile

import numpy as np
lazy import charset_normalizer

from discrim.core.runtime.errors import InputError

ZIP_MAGIC = b"PK\x03\x04"
MODULE_BY_SIGNATURE = {
    rb"\x1f\x8b": "gzip",
    rb"BZh[1-9](1AY&SY|\x17rE8P\x90)": "bz2",  # Text can start with "BZh", so include the first block's magic number.
    rb"\xfd7zXZ\0": "lzma",
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": "compression.zstd",  # pzstd starts with a skippable frame.
}
CANDIDATE_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # In order of precedence.
ENCODING_SAMPLE_BYTES = 2**20
# charset_normalizer scores Western tables up to 0.5, and other scripts decoded as Western ones 0.75 or more.
MAX_MESS_RATIO = 0.6
MAX_ROW_BYTES = 2**26
MAX_BACKTRACK_LINES = 1000


def _open_decompressed(file: io.BufferedReader) -> IO[bytes]:
    """Return a stream of the decompressed bytes, or `file` itself if it is not compressed."""
    prefix = file.peek(10)
    for signature, module_name in MODULE_BY_SIGNATURE.items():
        if re.match(signature, prefix):
            return cast("IO[bytes]", import_module(module_name).open(file))
    if not prefix.startswith(ZIP_MAGIC):
        return file
    archive = zipfile.ZipFile(file)
    members = [name for name in archive.namelist() if not name.startswith("__MACOSX") and not name.endswith("/")]
    if len(members) != 1:
        raise OSError(f"the archive holds {len(members)} files, so extract the one to read")
    return archive.open(members[0])


def detect_encoding(path: Path, source_name: str) -> str:
    with path.open("rb") as file, _open_decompressed(file) as stream:
        head = stream.read(ENCODING_SAMPLE_BYTES)
    if len(head) == ENCODING_SAMPLE_BYTES and b"\0" not in head:
        head = head.rstrip(bytes(range(128, 256)))  # The last multibyte character may be incomplete.
    # The library lists every candidate that decodes `head`. Its mess ratio must not rule out valid UTF-8.
    matches = charset_normalizer.from_bytes(
        head, threshold=math.inf, cp_isolation=CANDIDATE_ENCODINGS, preemptive_behaviour=False
    )
    encodings = {match.encoding for match in matches if match.encoding != "cp1252" or match.chaos < MAX_MESS_RATIO}
    if not encodings:
        advice = "If it is text, name its encoding, as in --encoding cp1251 or --encoding cp1252."
        raise InputError(f"{source_name} does not look like UTF-8, UTF-16 or Windows Western text. {advice}")
    return min(encodings, key=CANDIDATE_ENCODINGS.index)


def read_blocks(path: Path, encoding: str, block_bytes: int, skip_bytes: int = 0) -> Generator[tuple[bytes, float]]:
    """Yield whole lines of UTF-8 after `skip_bytes`, about `block_bytes` at a time, with their fraction of the file."""
    file_size, offset, remainder = max(path.stat().st_size, 1), 0, b""
    with path.open("rb") as file, _open_decompressed(file) as stream:
        for block in _read_utf8(stream, encoding, block_bytes, can_seek=stream is file):
            text, skip_bytes = remainder + block[skip_bytes:], max(skip_bytes - len(block), 0)
            end = len(text) if len(block) < block_bytes else _find_last_row_end(text)
            remainder = text[end:]
            if len(remainder) > MAX_ROW_BYTES:
                raise OSError(f"it has a line of more than {MAX_ROW_BYTES >> 20} MB")
            if end:
                fraction, offset = (file.tell() - offset) / file_size, file.tell()
                yield text[:end], fraction
        if remainder:
            yield remainder, 1 - offset / file_size


def _read_utf8(stream: IO[bytes], encoding: str, block_bytes: int, can_seek: bool) -> Iterator[bytes]:
    if codecs.lookup(encoding).name == "utf-8":
        while block := stream.read(block_bytes + (_measure_line_remainder(stream, block_bytes) if can_seek else 0)):
            yield block
        return
    decoder = io.TextIOWrapper(stream, encoding, newline="")
    try:
        while text := decoder.read(block_bytes):
            yield text.encode()
    finally:
        if not stream.closed:
            decoder.detach()


def _measure_line_remainder(file: IO[bytes], block_bytes: int) -> int:
    """Count the bytes that extend the next block to a line end. Such a block needs no copy to split or join it."""
    offset = file.tell()
    file.seek(offset + block_bytes)
    length = len(file.readline(block_bytes))
    file.seek(offset)
    return length


def _find_last_row_end(text: bytes) -> int:
    """Estimate the offset of the last line end outside a quoted cell: the last after an even count of quotes."""
    newline = b"\n" if b"\n" in text else b"\r"
    end = last_line_end = text.rfind(newline) + 1
    if b'"' not in text:
        return end
    # Several times faster than `bytes.count`, and it releases the GIL.
    quote_count = np.count_nonzero(np.frombuffer(text, np.uint8, end) == ord('"'))
    for _ in range(MAX_BACKTRACK_LINES):
        if quote_count % 2 == 0:
            return end or last_line_end
        line_start = text.rfind(newline, 0, end - 1) + 1
        quote_count, end = quote_count - text.count(b'"', line_start, end), line_start
    return last_line_end
