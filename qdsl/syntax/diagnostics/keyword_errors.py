"""Diagnostics for a keyword that is missing, misspelt, misplaced or used as a name."""

from collections.abc import Iterable

from lark import Token

from qdsl._utils.text import find_closest_match
from qdsl.errors import ModelError
from qdsl.syntax.diagnostics import foreign_syntax
from qdsl.syntax.diagnostics.parse_failure import ParseFailure
from qdsl.syntax.grammar import get_keywords, get_reserved_words, get_statement_keywords

_MIN_KEYWORD_SIMILARITY = 0.75


def starts_statement(word: str, exact_only: bool) -> bool:
    return word in get_statement_keywords() or (
        not exact_only and _find_similar_keyword(word, get_statement_keywords()) is not None
    )


def _find_similar_keyword(word: str, choices: Iterable[str]) -> str | None:
    return find_closest_match(word, choices, min_similarity=_MIN_KEYWORD_SIMILARITY)


def diagnose_reserved_word(failure: ParseFailure) -> ModelError | None:
    word = failure.rejected
    if word.value == "=" and len(failure.consumed) == 1:  # `energy = 3` fails only at the `=`
        word = failure.previous
    elif (
        "NAME" not in failure.expected_types
        or failure.at_next_statement
        or (failure.expects_value and word.value not in get_statement_keywords())
    ):
        return None
    if word.value not in get_reserved_words() or (
        word.value == "in" and not failure.match_at(r"in\s*(=|in\b|$)", word)
    ):
        return None
    hint = f"choose another name, such as `{word}_`"
    return ModelError(f"`{word}` is a reserved word, so it cannot be a name", failure.get_span(word), hint)


def diagnose_missing_keyword(failure: ParseFailure) -> ModelError | None:
    first = _find_stray_token(failure)
    if first is None:
        return None
    if failure.match_at(r"[^\W\d]\w*(\([\w\s,]*\))?\s*=(?!=)", first):
        hint = "put `let` before it, or `param` if it is data"
    elif first.isidentifier() and (error := _diagnose_wrong_keyword(failure, first)):
        return error
    elif failure.match_at(r"[^\n#]*(==|<|>|!=)", first):
        hint = "each condition needs its own `constraint` or `prefer`"
    else:
        hint = "start it with `let`, `minimize`, `constraint` or the like"
        hint += "; or, if it continues the previous line, add an operator" if failure.consumed else ""
    return ModelError("a statement must start with a keyword", failure.get_span(first), hint)


def _find_stray_token(failure: ParseFailure) -> Token | None:
    """Return the token at the start of a line, or after `;`, that follows a complete statement but starts none."""
    rejected, previous = failure.rejected, failure.previous
    if not failure.is_program:
        return None
    if rejected.value == "=" and previous.value in get_keywords() and not failure.get_line_prefix(previous):
        return previous  # `weight = 2` after a constraint fails only at the `=`
    return rejected if failure.can_end and (failure.starts_line(rejected) or previous.value == ";") else None


def _diagnose_wrong_keyword(failure: ParseFailure, first: Token) -> ModelError | None:
    for pattern, hint in foreign_syntax.FOREIGN_STATEMENT_PREFIXES:
        if span := failure.match_at(pattern, first):
            return ModelError(f"a statement cannot start with `{span.text}`", span, hint)
    synonyms = (keyword for keyword, words in foreign_syntax.KEYWORD_SYNONYMS.items() if first.lower() in words.split())
    intended = next(synonyms, _find_similar_keyword(first, get_statement_keywords()))
    if intended == first.lower() or (intended and not failure.match_at(r"\w+[(\[]", first)):  # `min(x)` is a call
        return _make_not_a_keyword_error(failure, first, intended)
    return diagnose_misspelt_word(failure) if failure.get_line_prefix(first) else None


def _make_not_a_keyword_error(failure: ParseFailure, word: Token, intended: str) -> ModelError:
    hint = f"keywords are in lower case: `{intended}`" if word.lower() == intended else f"did you mean `{intended}`?"
    return ModelError(f"`{word}` is not a keyword", failure.get_span(word), hint)


def diagnose_leading_clause(failure: ParseFailure) -> ModelError | None:
    """Recognize a block header: `for i in range(n):` parses as a clause of the previous statement, and fails at `:`."""
    clause = failure.find_last_on_line("for") or failure.find_last_on_line("if")
    if failure.rejected.value == "for" and len(failure.consumed) == 1:
        clause = failure.rejected
    elif not (clause and failure.starts_line(clause) and failure.match_at(r"(?m):\s*($|[^\W\d])", failure.rejected)):
        return None
    hint = next(
        hint for pattern, hint in foreign_syntax.FOREIGN_STATEMENT_PREFIXES if failure.match_at(pattern, clause)
    )
    return ModelError(f"`{clause}` cannot come before what it applies to", failure.get_span(clause), hint)


def diagnose_misspelt_word(failure: ParseFailure) -> ModelError | None:
    rejected = failure.rejected
    if (
        failure.expects_value
        or not rejected.isidentifier()
        or rejected.value in get_reserved_words()
        or len(failure.consumed) < 2
    ):
        return None
    if len(failure.consumed) == 2 and failure.match_at(r"\w+\s*=(?!=)", rejected):
        return ModelError(
            "a name cannot contain a space", failure.get_span(rejected), f"write `{failure.previous}_{rejected}`"
        )
    if rejected.value in get_keywords() - {"of"}:  # that one is more often prose
        locations = {"weight": "a constraint or a `prefer`", "priority": "an objective"}
        location = locations.get(rejected.value, "a variable's declaration")
        hint = f"it goes once, at the end of {location}"
        return ModelError(f"`{rejected}` does not belong here", failure.get_span(rejected), hint)
    allowed = (word for word in get_keywords() if word.upper() in failure.expected_types)
    intended = foreign_syntax.OPERATOR_SYNONYMS.get(rejected.value) or _find_similar_keyword(rejected, allowed)
    return _make_not_a_keyword_error(failure, rejected, intended) if intended else None
