"""Size limits of a model. Each limit is checked before the memory is allocated."""

from dataclasses import dataclass

from qdsl.errors import LimitError, Span


@dataclass(frozen=True)
class Limits:
    variables: int = 10_000_000
    """Elements of all variables together, and bits of a BQM."""
    terms: int = 50_000_000
    """Elements of one array, iterations of one loop, and terms of one expanded statement."""
    table_size: int = 50_000_000
    """Tabulated values of one statement."""
    degree: int = 64
    """Degree of an expanded polynomial."""
    nesting: int = 500
    """Depth of brackets, calls and chained definitions."""
    file_size: int = 1_000_000_000
    """Bytes of a data file, decompressed. A program may have 1% of this."""

    def check(self, name: str, amount: float, message_template: str, span: Span | None = None) -> None:
        """Raise `LimitError` if `amount` exceeds the limit `name`. The amount replaces `{}` in `message_template`."""
        limit = getattr(self, name)
        if amount > limit:
            formatted_amount = f"{int(amount):,}" if amount < 1e15 else f"{float(min(amount, 1e300)):.3g}"
            raise LimitError(
                f"{message_template.replace('{}', formatted_amount)}, past the limit of {limit:,}",
                span,
                f"if intended, raise the limit: `--limit {name}=N`, or `limits=qdsl.Limits({name}=N)` in Python",
            )
