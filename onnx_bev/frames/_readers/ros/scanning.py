"""Reading a recording's file from its start, without the index at its end.

A recorder that is killed writes no index, and `rosbags` refuses such a file. The layouts are those
of wiki.ros.org/Bags/Format/2.0 and mcap.dev/spec.
"""

from __future__ import annotations

import bz2
import contextlib
import io
import sqlite3
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import lz4.frame
from backports import zstd

BAG_MAGIC, MCAP_MAGIC, SQLITE_MAGIC = b"#ROSBAG V2.0\n", b"\x89MCAP0\r\n", b"SQLite format 3\0"

_BAG_MESSAGE, _BAG_CHUNK, _BAG_CONNECTION = b"\x02", b"\x05", b"\x07"
_MCAP_SCHEMA, _MCAP_CHANNEL, _MCAP_MESSAGE, _MCAP_CHUNK = 3, 4, 5, 6
_DECOMPRESSORS: dict[bytes, Callable[[], Any]] = {
    b"bz2": bz2.BZ2Decompressor,
    b"lz4": lz4.frame.LZ4FrameDecompressor,
    b"zstd": zstd.ZstdDecompressor,
}
_LARGEST_CHUNK = 2**31
_DAMAGE = (EOFError, KeyError, OSError, RuntimeError, ValueError, struct.error, zstd.ZstdError)


class Message(NamedTuple):
    topic: str
    kind: str
    """Its type, without the package, such as PointCloud2."""
    recorded: int
    """When the recorder got it, in nanoseconds."""
    data: bytes
    is_ros1: bool


def kind_of(type_name: str) -> str:
    return type_name.rpartition("/")[2]


def scan(path: Path) -> Iterator[Message]:
    """Every whole message that can be reached, in the file's order."""
    with path.open("rb") as stream:
        start = stream.read(len(SQLITE_MAGIC))
        if start.startswith(BAG_MAGIC):
            stream.seek(len(BAG_MAGIC))
            yield from _until_damage(_bag_messages(stream, {}))
        elif start.startswith(MCAP_MAGIC):
            stream.seek(len(MCAP_MAGIC))
            yield from _until_damage(_mcap_messages(stream, {}, {}))
        elif start == SQLITE_MAGIC:
            yield from _sqlite_messages(path)
        else:
            raise ValueError("it does not start as a ROS 1 bag, an MCAP file or a ROS 2 database")


def is_whole_ros1_mcap(path: Path) -> bool:
    """As `mcap convert` makes of a ROS 1 bag. `rosbags` refuses it, though nothing is wrong."""
    with contextlib.suppress(*_DAMAGE), path.open("rb") as stream:
        magic, _, _ = _unpack(stream, f"<{len(MCAP_MAGIC)}sBQ")  # and the header's opcode and size
        is_for_ros1 = magic == MCAP_MAGIC and _sized(stream) == b"ros1"
        stream.seek(-len(MCAP_MAGIC), io.SEEK_END)
        return is_for_ros1 and stream.read() == MCAP_MAGIC
    return False


def _until_damage(messages: Iterator[Message]) -> Iterator[Message]:
    with contextlib.suppress(*_DAMAGE):
        yield from messages


def _unpack(stream: BinaryIO, layout: str) -> tuple[Any, ...]:
    return struct.unpack(layout, stream.read(struct.calcsize(layout)))


def _sized(stream: BinaryIO, layout: str = "<I", may_be_cut: bool = False) -> bytes:
    """A length, and then that many bytes. No more is allocated than the stream holds."""
    (length,) = _unpack(stream, layout)
    start = stream.tell()
    left = stream.seek(0, io.SEEK_END) - start
    if length > left and not may_be_cut:
        raise EOFError
    stream.seek(start)
    return stream.read(min(length, left))


def _unpacked_chunk(data: bytes, compression: bytes) -> BinaryIO:
    """As much as can be had of a chunk that may be cut short or damaged."""
    if compression in (b"", b"none"):
        return io.BytesIO(data)
    try:
        return io.BytesIO(_DECOMPRESSORS[compression]().decompress(data, _LARGEST_CHUNK))
    except _DAMAGE:
        return io.BytesIO()


def _bag_fields(data: bytes) -> dict[bytes, bytes]:
    stream, fields = io.BytesIO(data), {}
    while stream.tell() < len(data):
        name, _, value = _sized(stream).partition(b"=")
        fields[name] = value
    return fields


def _bag_messages(stream: BinaryIO, connections: dict[bytes, tuple[str, str]]) -> Iterator[Message]:
    """It ends with an error, also at the stream's end."""
    while True:
        header = _bag_fields(_sized(stream))
        data = _sized(stream, may_be_cut=header[b"op"] == _BAG_CHUNK)
        if header[b"op"] == _BAG_CHUNK:
            chunk = _unpacked_chunk(data, header[b"compression"])
            yield from _until_damage(_bag_messages(chunk, connections))
        elif header[b"op"] == _BAG_CONNECTION:
            kind = kind_of(_bag_fields(data)[b"type"].decode())
            connections[header[b"conn"]] = header[b"topic"].decode(), kind
        elif header[b"op"] == _BAG_MESSAGE and header[b"conn"] in connections:
            seconds, nanoseconds = struct.unpack("<II", header[b"time"])
            yield Message(*connections[header[b"conn"]], seconds * 10**9 + nanoseconds, data, True)


def _mcap_messages(
    stream: BinaryIO, schemas: dict[int, str], channels: dict[int, tuple[str, str, bool]]
) -> Iterator[Message]:
    """It ends with an error, also at the stream's end."""
    while True:
        (opcode,) = _unpack(stream, "<B")
        record = io.BytesIO(_sized(stream, "<Q", may_be_cut=opcode == _MCAP_CHUNK))
        if opcode == _MCAP_CHUNK:
            _unpack(record, "<QQQI")  # its times, its size and its checksum
            compression = _sized(record)
            chunk = _unpacked_chunk(_sized(record, "<Q", may_be_cut=True), compression)
            yield from _until_damage(_mcap_messages(chunk, schemas, channels))
        elif opcode == _MCAP_SCHEMA:
            (schema,) = _unpack(record, "<H")
            schemas[schema] = kind_of(_sized(record).decode())
        elif opcode == _MCAP_CHANNEL:
            channel, schema = _unpack(record, "<HH")
            topic, encoding = _sized(record).decode(), _sized(record)
            if schema in schemas and encoding in (b"cdr", b"ros1"):
                channels[channel] = topic, schemas[schema], encoding == b"ros1"
        elif opcode == _MCAP_MESSAGE:
            channel, _, recorded, _ = _unpack(record, "<HIQQ")
            if channel in channels:
                topic, kind, is_ros1 = channels[channel]
                yield Message(topic, kind, recorded, record.read(), is_ros1)


def _sqlite_messages(path: Path) -> Iterator[Message]:
    address = f"{path.absolute().as_uri()}?immutable=1"
    database = sqlite3.connect(address, uri=True, check_same_thread=False)
    with contextlib.closing(database), contextlib.suppress(sqlite3.DatabaseError):
        # Without this, SQLite refuses a file that is shorter than its header says.
        database.execute("PRAGMA writable_schema = ON")
        rows = database.execute("SELECT id, name, type FROM topics")
        topics = {number: (name, kind_of(type_name)) for number, name, type_name in rows}
        # One query for each message, since Python's cursor loses the row before a damaged one.
        query = (
            "SELECT id, topic_id, timestamp, data FROM messages WHERE id > ? ORDER BY id LIMIT 1"
        )
        number = -1
        while row := database.execute(query, (number,)).fetchone():
            number, topic, recorded, data = row
            if topic in topics:
                yield Message(*topics[topic], recorded, data, False)
