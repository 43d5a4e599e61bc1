"""Reading files as people save them, and writing files so that nothing is lost."""

import gzip
import io
import os
import uuid
import zlib
from collections.abc import Iterable
from pathlib import Path

from preshrunk.model.errors import InputError

PathLike = str | os.PathLike[str]

MAX_FILE_BYTES = 2**30

_GZIP_START = b"\x1f\x8b"
_LFS_POINTER_START = b"version https://git-lfs."


def read_bytes(path: PathLike, limit: int = MAX_FILE_BYTES) -> bytes:
    """The file's content, decompressed if it is gzip. It is not empty, and at most `limit` bytes long."""
    _refuse_null(path)
    try:
        with Path(path).open("rb") as file:
            content = _read_at_most(file, limit, path)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}.", path) from error
    if content.startswith(_GZIP_START):
        try:
            content = _read_at_most(gzip.GzipFile(fileobj=io.BytesIO(content)), limit, path)
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"the gzip data is damaged or cut short: {error}.", path) from error
    if not content:
        raise InputError("the file is empty.", path)
    if content.startswith(_LFS_POINTER_START):
        raise InputError("this is a Git LFS pointer, not the file itself. Run `git lfs pull`.", path)
    return content


def read_text(path: PathLike, limit: int = MAX_FILE_BYTES) -> str:
    """The file as text; see `decode_text`."""
    return decode_text(read_bytes(path, limit))


def decode_text(content: bytes) -> str:
    """UTF-8 with no BOM and "\\n" line ends. Any other byte, as in a Latin-1 comment, becomes U+FFFD."""
    return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", "replace").read()


def _read_at_most(file: io.BufferedIOBase, limit: int, path: PathLike) -> bytes:
    content = bytearray()
    while chunk := file.read(min(max(len(content), 2**16), 2**24)):
        content += chunk
        if len(content) > limit:
            raise InputError(f"the content is larger than the limit of {limit / 2**20:g} MiB.", path)
    return bytes(content)


def _refuse_null(path: PathLike) -> None:
    if "\0" in str(path):
        raise InputError(f"{str(path)!r} is not a file name.")


def suffix_of(path: PathLike) -> str:
    """A file's suffix, in lower case, and from before any .gz."""
    return os.path.splitext(os.fspath(path).lower().removesuffix(".gz"))[1]  # noqa: PTH122 (far quicker)


def refuse_overwrite(output: PathLike, inputs: Iterable[PathLike]) -> None:
    """Stop if `output` is one of `inputs`, under any name."""
    if Path(output).exists() and any(Path(path).exists() and Path(path).samefile(output) for path in inputs):
        raise InputError("this file is an input, and would be overwritten. Choose another output.", output)


def check_file_name(path: PathLike) -> None:
    """Stop if something is there that a file must not replace."""
    _refuse_null(path)
    if Path(path).exists() and not Path(path).is_file():
        raise InputError("this is a folder or a device. Name a file.", path)


def check_writable(folder: Path) -> None:
    """Stop if files cannot be made in this folder, which need not exist yet."""
    nearest = next(filter(os.path.exists, (folder, *folder.absolute().parents)))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        cause = "it is read-only" if nearest.is_dir() else "it is a file"
        raise InputError(f"cannot be used as the output folder: {cause}.", nearest)


def write_atomically(path: PathLike, content: bytes) -> None:
    """Writes a file so that it ends up either whole or as it was."""
    check_file_name(path)
    target = Path(os.path.realpath(path) if Path(path).is_symlink() else path)  # a link stays a link
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot be written: {error.strerror}.", path) from error
