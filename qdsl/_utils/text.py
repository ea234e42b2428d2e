"""Text formatting helpers for messages and reports."""

import json
import re
from collections.abc import Iterable

ELLIPSIS = "..."
_AMBIGUOUS_LABEL = re.compile(r'[\[\],"\x00-\x1f]|^\s|\s$|^$')


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, pluralized unless `count` is 1."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def truncate_text(text: str, width: int) -> str:
    """Return `text`, truncated with an ellipsis if it is longer than `width`."""
    return text if len(text) <= width else text[: width - len(ELLIPSIS)] + ELLIPSIS


def quote_label(label: str) -> str:
    """Return `label` for use inside `x[...]`, as a JSON string if it has a comma, bracket, quote or outer space."""
    return json.dumps(label, ensure_ascii=False) if _AMBIGUOUS_LABEL.search(label) else label


def find_closest_match(word: str, candidates: Iterable[str], min_similarity: float = 0.65) -> str | None:
    """Return the entry of `candidates` most similar to `word`, ignoring case, or None below `min_similarity`."""
    import difflib

    by_lowercase = {name.lower(): name for name in candidates}
    closest = difflib.get_close_matches(word.lower(), by_lowercase, n=1, cutoff=min_similarity)
    return by_lowercase[closest[0]] if closest else None


def suggest_name(word: str, candidates: Iterable[str], default: str | None = None) -> str | None:
    """Return a "did you mean" hint for `word`, or `default` if none of `candidates` is similar."""
    closest = find_closest_match(word, candidates)
    return f"did you mean `{closest}`?" if closest else default
