"""Reads a compiled library as data, without running any of its code."""

import json
import os
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from xnnc.core.errors import Error
from xnnc.core.report import REPORT_SECTION, Report

FORMAT_VERSION = 1  # XNNC_FORMAT_VERSION in xnnc.h.
NOTICES_SECTION = ".xnnc_notices"

_MAGIC = b"\x7fELF"
_SHARED_OBJECT = (b"\x02\x01", 3)  # 64-bit, little-endian, ET_DYN.
_FILE_HEADER = struct.Struct("<4s2s10xHH20xQ12xHH")
_SECTION_HEADER = struct.Struct("<I20xQQ24x")
_ARCHITECTURES = {62: "x86_64", 183: "aarch64"}


@dataclass(frozen=True)
class LibraryFile:
    arch: str
    report: Report


def read_report(path: str | os.PathLike[str]) -> Report:
    """Return the report of the compile that made the library at `path`."""
    with open_library(path) as file:
        return read_library(file).report


def read_notices(path: str | os.PathLike[str]) -> str:
    """Return the licence texts that the library at `path` carries."""
    with open_library(path) as file:
        return _read_section(file, NOTICES_SECTION)[1].decode(errors="replace")


def open_library(path: str | os.PathLike[str]) -> BinaryIO:
    try:
        return Path(path).open("rb")
    except OSError as error:
        raise Error(f"cannot read {os.fspath(path)}: {error.strerror}") from None


def read_library(file: BinaryIO) -> LibraryFile:
    """Check that `file` is a whole library in the format that this xnnc knows."""
    arch, section = _read_section(file, REPORT_SECTION)
    return LibraryFile(arch, _parse_report(file.name, section))


def _read_section(file: BinaryIO, name: str) -> tuple[str, bytes]:
    """Return the file's architecture, and the contents of one section."""
    size = os.fstat(file.fileno()).st_size

    def read(offset: int, length: int) -> bytes:
        if offset + length > size:
            raise Error(
                f"{file.name} is truncated: it has {size} of at least {offset + length} bytes"
            )
        return os.pread(file.fileno(), length, offset)

    start = read(0, min(size, 64))
    if not start.startswith(_MAGIC):
        raise Error(f"{file.name} is not an xnnc library: {_describe_foreign(start)}")
    _, encoding, kind, machine, table_at, count, names_index = _FILE_HEADER.unpack(
        read(0, _FILE_HEADER.size)
    )
    if (encoding, kind) != _SHARED_OBJECT or names_index >= count:
        raise Error(f"{file.name} is not an xnnc library: it is another kind of ELF file")

    # The table ends the file, so no truncation goes unseen.
    sections = list(_SECTION_HEADER.iter_unpack(read(table_at, count * _SECTION_HEADER.size)))
    names = read(*sections[names_index][1:])
    for name_at, offset, length in sections:
        if names.startswith(name.encode() + b"\0", name_at):
            return _ARCHITECTURES.get(machine, f"ELF machine {machine}"), read(offset, length)
    raise Error(f"{file.name} is not an xnnc library: it has no {name} section")


def _describe_foreign(start: bytes) -> str:
    if not start:
        return "it is empty"
    if start.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer; run `git lfs pull`"
    return "it is not an ELF file; `xnnc compile` makes a library from a model"


def _parse_report(name: str, section: bytes) -> Report:
    text = section.rstrip(b"\0")
    try:
        version = json.loads(text)["format_version"]
        if version != FORMAT_VERSION:
            raise Error(
                f"{name} has format version {version}, but this xnnc reads version "
                f"{FORMAT_VERSION}; compile the model again"
            )
        return Report.from_json(text)
    except (ValueError, KeyError, TypeError) as error:
        raise Error(f"{name} is damaged: its report cannot be read ({error})") from None
