"""Escaping of users' text for display."""

import re

# Control characters other than tabs and newlines, bidirectional formatting characters, and lone surrogates.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def escape_controls(text: str) -> str:
    """Replace the control characters in `text` by escape sequences, so that they are displayed and not interpreted."""
    return _CONTROL_CHARACTERS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
