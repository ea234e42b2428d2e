"""The tables that explain why a result has no feasible solution."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from qdsl._utils.text import format_count
from qdsl.report.tables import TextTable, format_value

if TYPE_CHECKING:
    from qdsl.conflicts.elements import ConflictMember

_MAX_CONFLICT_ROWS = 120
_UNLABELED = "(no label)"


def build_conflict_table(members: Sequence[ConflictMember]) -> TextTable:
    """List `members` by statement, the statements with the fewest first, since those most likely hold the error."""
    by_line: dict[int, list[ConflictMember]] = {}
    for member in members:
        by_line.setdefault(member.line, []).append(member)
    rows: list[tuple[str, ...]] = []
    for position, group in enumerate(sorted(by_line.values(), key=len)):
        row_count = max((_MAX_CONFLICT_ROWS - len(rows)) // (len(by_line) - position), 1)
        rows += [
            (member.label or _UNLABELED, member.location, str(member.line), "; ".join(member.data))
            for member in group[:row_count]
        ]
    rows = rows[:_MAX_CONFLICT_ROWS]
    footnote = f"and {len(members) - len(rows):,} more; JSON output lists them" if len(rows) < len(members) else ""
    title = f"Conflict: {format_count(len(members), 'constraint')} that cannot hold" + " together" * (len(members) > 1)
    return TextTable(title, ("constraint", "at", "line", "data"), rows, (0, 1, 3), footnote)


def build_ranking_table(ranking: Sequence[dict[str, Any]]) -> TextTable:
    rows = [
        (
            entry["label"] or _UNLABELED,
            ", ".join(map(format_value, entry["index"])),
            f"{entry['fraction']:.0%}",
            format_value(entry["amount"], 4),
            str(entry["line"]),
        )
        for entry in ranking
    ]
    return TextTable("Most often violated", ("constraint", "at", "of samples", "by", "line"), rows, (0, 1))
