"""The per-user disk cache. Entries are written atomically and verified by checksum, so concurrent writers are safe."""

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs


def load_entry(kind: str, key: bytes) -> bytes | None:
    """Return the payload saved under `kind` and `key`, or None if it is missing or corrupt."""
    with suppress(OSError, RuntimeError):  # no entry, or no home directory
        stored = _get_entry_path(kind, key).read_bytes()
        checksum, payload = stored[:32], stored[32:]
        if checksum == _compute_checksum(key, payload):
            return payload
    return None


def save_entry(kind: str, key: bytes, payload: bytes) -> None:
    """Store `payload` under `kind` and `key`, if the cache directory is writable."""
    with suppress(OSError, RuntimeError):  # an unwritable cache only costs time
        path = _get_entry_path(kind, key)
        with tempfile.TemporaryDirectory(dir=path.parent) as directory:
            temporary_path = Path(directory, path.name)
            temporary_path.write_bytes(_compute_checksum(key, payload) + payload)
            temporary_path.replace(path)


def _compute_checksum(key: bytes, payload: bytes) -> bytes:
    return hashlib.sha256(hashlib.sha256(key).digest() + payload).digest()


def _get_entry_path(kind: str, key: bytes) -> Path:
    """Return the path of an entry. It may be a pickle, so its directory must not be writable by other users."""
    directory = Path(os.environ.get("QDSL_CACHE_DIR") or platformdirs.user_cache_dir("qdsl"), kind)
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = directory.stat()
    if os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o022):
        raise PermissionError(directory)
    return directory / hashlib.sha256(key).hexdigest()[:32]
