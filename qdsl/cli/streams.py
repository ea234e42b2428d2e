"""Writing to standard output and error, which may be a terminal, have a limited encoding or be a closed pipe."""

import io
import os
import sys
from typing import Any, TextIO

from qdsl.report.escaping import escape_controls


def configure_streams() -> None:
    """Replace a closed standard stream by the null device, and escape characters that cannot be encoded."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None:  # closed before the start
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
        elif isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def write_stream(stream: TextIO, content: str | bytes) -> None:
    """Write and flush `content`. A broken pipe is ignored, since there may still be files to save."""
    try:
        if isinstance(content, bytes):
            stream.buffer.write(content)
        else:
            stream.write(content)
        stream.flush()
    except OSError as error:
        # Flushing the remaining buffer would fail again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if not isinstance(error, BrokenPipeError) and stream is sys.stdout:
            raise OSError(error.errno, error.strerror, "standard output") from error


def print_output(text: str) -> None:
    """Print `text` on standard output, with control characters escaped."""
    write_stream(sys.stdout, escape_controls(text) + "\n")


def format_json_line(content: Any) -> str:
    """Return `content` as one line of strict ASCII JSON, which is valid in every encoding."""
    import json

    return json.dumps(content, allow_nan=False) + "\n"


def print_json(content: Any) -> None:
    write_stream(sys.stdout, format_json_line(content))


def print_error(text: str) -> None:
    """Print `text` on standard error, with control characters escaped."""
    write_stream(sys.stderr, escape_controls(text) + "\n")
