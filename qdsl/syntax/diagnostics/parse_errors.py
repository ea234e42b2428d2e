"""Classifies a parse failure and builds its diagnostic. Each `_diagnose_*` function recognizes one class of error."""

import unicodedata

from qdsl.errors import ModelError, Span
from qdsl.syntax.diagnostics import foreign_syntax, keyword_errors
from qdsl.syntax.diagnostics.parse_failure import CLOSING_BRACKETS, ParseFailure
from qdsl.syntax.grammar import get_keywords, get_reserved_words

_MAX_QUOTED_LENGTH = 30
_ABBREVIATED_LENGTH = 20
_OPERANDS = ("NAME", "NUMBER", "STRING")
_TOKEN_DESCRIPTIONS = {
    "NAME": "a name",
    "EQUAL": "`=`",
    "IN": "`in`",
    "ELSE": "`else`",
    "COMMA": "`,`",
    "RPAR": "`)`",
    "RSQB": "`]`",
}


def diagnose_failure(failure: ParseFailure) -> ModelError:
    """Return the error of the first classifier that recognizes `failure`."""
    classifiers = (
        _diagnose_foreign_comment,
        _diagnose_foreign_symbol,
        _diagnose_unknown_character,
        _diagnose_unbalanced_bracket,
        keyword_errors.diagnose_reserved_word,
        keyword_errors.diagnose_missing_keyword,
        keyword_errors.diagnose_leading_clause,
        _diagnose_equals_sign,
        _diagnose_incomplete_statement,
        _diagnose_misplaced_punctuation,
        keyword_errors.diagnose_misspelt_word,
        _diagnose_missing_operator,
    )
    return next(filter(None, (classify(failure) for classify in classifiers)), None) or _diagnose_unexpected_token(
        failure
    )


def _make_example_hint(failure: ParseFailure) -> str | None:
    if not failure.keyword:
        return None
    if failure.get_line_prefix(failure.consumed[0]).strip()[-1:] not in ("", ";"):
        return f"`{failure.keyword}` is a reserved word, and starts a new statement wherever it appears"
    if (
        "IN" in failure.expected_types
        and "for" in failure.consumed
        and not failure.expected_types & {"COMPARE", "POWERS"}
    ):
        return "a loop is written `for i in range(n)`"
    return None if failure.open_brackets else f"for example, `{foreign_syntax.STATEMENT_EXAMPLES[failure.keyword]}`"


def _describe_expected(failure: ParseFailure) -> str:
    if failure.expects_value:
        return "a value"
    expected = [description for kind, description in _TOKEN_DESCRIPTIONS.items() if kind in failure.expected_types]
    if "COMPARE" in failure.expected_types:  # here `in` is just one of the operators, and `=` would name an argument
        expected = [description for description in expected if description not in ("`in`", "`=`")]
    return "the end of the statement" if failure.can_end else " or ".join(expected)


def _diagnose_foreign_comment(failure: ParseFailure) -> ModelError | None:
    """Recognize another language's comment: `// so many words` parses as a division by `so`, and fails at `many`."""
    candidates = [failure.rejected] if failure.starts_line(failure.rejected) or failure.can_end else []
    if failure.rejected.type == failure.previous.type == "NAME" and failure.can_end:
        spaced = (token for token in failure.consumed[-3:-1] if failure.match_at(r"(?<= )\S+ +[^\W\d]", token))
        candidates += [token for token in spaced if token.line == failure.rejected.line]
    candidates += [
        token for sign in ("//", "%") if (token := failure.find_last_on_line(sign)) and failure.starts_line(token)
    ]
    for token in candidates:
        if span := failure.match_at(foreign_syntax.COMMENT_MARKERS, token):
            return ModelError(foreign_syntax.COMMENT_DIAGNOSTIC[0], span, foreign_syntax.COMMENT_DIAGNOSTIC[1])
    return None


def _diagnose_foreign_symbol(failure: ParseFailure) -> ModelError | None:
    offset = failure.get_span(failure.rejected).start
    for pattern, message, hint in foreign_syntax.FOREIGN_SYMBOLS:
        for token in (failure.previous, failure.rejected):
            span = failure.match_at(pattern, token)
            if span and span.end > offset and not (token.type == "STRING" and len(span.text) == 1):
                return ModelError(message.replace("{}", span.text), span, hint)
    return None


def _diagnose_unknown_character(failure: ParseFailure) -> ModelError | None:
    if failure.rejected.type != "$UNKNOWN":
        return None
    span = failure.get_span(failure.rejected)
    formatted = f"`{span.text}`" if span.text.isprintable() else "this invisible character"
    if not " " < span.text <= "~":
        formatted += f" (U+{ord(span.text):04X} {unicodedata.name(span.text, 'control').lower()})"
    return ModelError(f"{formatted} is not valid here", span, "delete it, or put `#` before it to start a comment")


def _diagnose_unbalanced_bracket(failure: ParseFailure) -> ModelError | None:
    rejected, span = failure.rejected, failure.get_span(failure.rejected)
    if not failure.open_brackets:
        if rejected.value in CLOSING_BRACKETS.values() and not failure.expects_value:
            return ModelError(
                f"this `{rejected}` has no matching opening bracket", span, "delete it, or add its opening bracket"
            )
        return None
    opener = failure.open_brackets[-1]
    opened, closer = failure.get_span(opener), CLOSING_BRACKETS[opener.value]
    unindented_word = rejected.type == "NAME" and not failure.get_line_prefix(rejected) and not failure.expects_value
    if failure.at_next_statement or unindented_word or failure.match_at(r"(?m);\s*$", rejected):
        hint = f"add `{closer}` by the end of line {failure.get_span(failure.previous).line}"
        return ModelError(f"this `{opener}` is never closed", opened, hint)
    if rejected.value in CLOSING_BRACKETS.values() and rejected.value != closer:
        message = f"`{rejected}` cannot close the `{opener}` at line {opened.line}, column {opened.column}"
        if failure.keyword == "real" and len(failure.open_brackets) == 1 and "in" in failure.consumed:
            return ModelError(message, span, "a real's bounds are `[lower, upper]`, both inclusive")
        return ModelError(message, span, f"close it with `{closer}`")
    return None


def _diagnose_equals_sign(failure: ParseFailure) -> ModelError | None:
    rejected, span = failure.rejected.value, failure.get_span(failure.rejected)
    if rejected in ("==", ":") and "EQUAL" in failure.expected_types and not failure.open_brackets:
        return ModelError(f"a name is assigned with `=`, not `{rejected}`", span, _make_example_hint(failure))
    if rejected != "=" or failure.expects_value:
        return None
    if "POWERS" in failure.expected_types:
        example = foreign_syntax.STATEMENT_EXAMPLES[failure.keyword]
        hint = f"to fix a value, use `param` or a `constraint`; a declaration is like `{example}`"
        return ModelError("a variable cannot be assigned a value", span, hint)
    if failure.previous.type == "NAME" and failure.consumed[-2:-1] == ["for"]:
        return ModelError("a loop takes `in`, not `=`", span, f"write `for {failure.previous} in 0..9`")
    if "COMPARE" not in failure.expected_types:
        return None
    if len(failure.consumed) == 2 and failure.keyword not in ("", "constraint", "prefer"):
        return ModelError("`=` does not define a label", span, f"write `{failure.keyword} {failure.previous}: ...`")
    return ModelError("`=` does not compare", span, "write `==` to test for equality")


def _diagnose_incomplete_statement(failure: ParseFailure) -> ModelError | None:
    if failure.can_end or not (failure.at_next_statement or failure.rejected.value == ";"):
        return None
    if not failure.consumed:
        return ModelError("expected a value, but there is none", failure.get_span(failure.rejected))
    if failure.open_brackets:
        return None
    last = failure.get_span(failure.previous)
    hint = _make_example_hint(failure)
    if failure.previous.value == "%":
        hint = "`%` is the remainder; write 5% as `0.05`"
    elif "ELSE" in failure.expected_types:
        hint = "write `a if condition else b`"
    elif failure.expects_value and len(failure.consumed) > 1:
        hint = f"add the value, or delete the `{last.text}`"
    return ModelError(f"expected {_describe_expected(failure)} after `{_abbreviate(last)}`", last, hint)


def _diagnose_misplaced_punctuation(failure: ParseFailure) -> ModelError | None:
    rejected, previous, span = failure.rejected.value, failure.previous, failure.get_span(failure.rejected)
    if rejected == ";" and failure.open_brackets:
        return ModelError("`;` does not separate items", span, "write `[1, 2]`, or `[[1, 2], [3, 4]]` for a matrix")
    if rejected == ":" and len(failure.consumed) == 1 and failure.keyword:
        return ModelError(f"`{failure.keyword}` takes no colon", span, _make_example_hint(failure))
    if rejected == "=" and previous.value in get_keywords() and previous.type != "NAME":
        return ModelError(f"`{previous}` takes no `=`", span, f"write the value directly after `{previous}`")
    if rejected == ":" and len(failure.consumed) == 2 and previous.type == "STRING":
        return ModelError(
            "a label is a name, without quotes", failure.get_span(previous), "for example, `capacity: ...`"
        )
    if rejected == ":" and ("in" in failure.consumed or "powers" in failure.consumed) and not failure.expects_value:
        return ModelError("`:` does not make a range", span, "write `1..5`, which includes both bounds, or `range(n)`")
    if rejected == "," and failure.can_end:
        if failure.match_at(r",\d", failure.rejected) and previous.type == "NUMBER":
            return ModelError(
                "a number cannot contain a comma", span, "write decimals as `1.5` and thousands as `1_500`"
            )
        if "for" in failure.consumed:
            return ModelError("each loop needs its own `for`", span, "write `for i in range(n) for j in range(m)`")
        hint = "give each statement its own keyword; a list goes in square brackets"
        return ModelError("a comma cannot follow here", span, hint)
    if rejected == "[" and failure.keyword in ("let", "param", "output") and len(failure.consumed) == 2:
        hint = f"the value gives the shape, as in `{failure.keyword} {previous} = [i^2 for i in range(n)]`"
        return ModelError(f"the name after `{failure.keyword}` takes no brackets", span, hint)
    if rejected in ("(", "[") and "POWERS" in failure.expected_types:
        return ModelError("a shape goes in one pair of square brackets", span, _make_example_hint(failure))
    if rejected == "~":
        hint = "it is for a distribution, as in `loglik y ~ normal(m, s)`; to negate, write `not`"
        return ModelError("`~` does not belong here", span, hint)
    return None


def _diagnose_missing_operator(failure: ParseFailure) -> ModelError | None:
    if (
        failure.rejected.type not in _OPERANDS
        or failure.rejected.value in get_reserved_words()
        or failure.expects_value
    ):
        return None
    left, right = failure.get_span(failure.previous), failure.get_span(failure.rejected)
    if "TIMES" not in failure.expected_types:
        if failure.previous.type == failure.rejected.type == "NAME" and "POWERS" in failure.expected_types:
            return ModelError(
                f"a comma is missing before `{_abbreviate(right)}`", right, "a name cannot contain a space"
            )
        return None
    is_adjacent = left.end == right.start
    if is_adjacent and failure.match_at(r"\.\d", failure.rejected) and failure.previous.type == "NUMBER":
        return ModelError(
            "a number has at most one decimal point", right, "write thousands as `1_000_000`, a range as `1..5`"
        )
    pair = f"`{_abbreviate(left)}` and `{_abbreviate(right)}`"
    hint = f"to multiply, write `{_abbreviate(left)} * {_abbreviate(right)}`"
    if failure.open_brackets and not is_adjacent:
        return ModelError(f"a comma or an operator is missing between {pair}", right, "items are separated by commas")
    if not failure.is_program and failure.previous.type == "NAME":
        hint = "a string needs quotes"
    elif failure.previous.type == "STRING" or failure.rejected.type == "STRING":
        hint = "a label is a plain name and a colon; a string is only compared, listed or used as a path"
    return ModelError(f"an operator is missing between {pair}", right, hint)


def _diagnose_unexpected_token(failure: ParseFailure) -> ModelError:
    span = failure.get_span(failure.rejected)
    hint = _make_example_hint(failure)
    if "ELSE" in failure.expected_types:
        hint = "write `a if condition else b`; to filter items, put the `if` after the `for`"
    elif failure.rejected.value == "for" and failure.open_brackets and not failure.expects_value:
        hint = "a `for` goes in a list or a call, as in `[x[i] for i in range(n)]` or `sum(x[i] for i in range(n))`"
    elif failure.rejected.value == "for" and "POWERS" in failure.expected_types:
        hint = f"a declaration has a shape and no loop, as in `{foreign_syntax.STATEMENT_EXAMPLES[failure.keyword]}`"
    elif failure.rejected.value == "for" and failure.can_end:
        hint = "put the expression and its `for` in `[...]` for a list, or in `sum(...)`"
    elif failure.expects_value and failure.consumed:
        before = _abbreviate(failure.get_span(failure.previous))
        return ModelError(f"expected a value between `{before}` and `{span.text}`", span)
    return ModelError(f"expected {_describe_expected(failure)}, but found `{_abbreviate(span)}`", span, hint)


def _abbreviate(span: Span) -> str:
    text = span.text.rstrip()
    return (
        text
        if len(text) <= _MAX_QUOTED_LENGTH and "\n" not in text
        else "..." + text[-_ABBREVIATED_LENGTH:].rpartition("\n")[2]
    )
