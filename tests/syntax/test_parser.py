import ast as python_ast
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.random_programs import make_python_expression, make_random_program, parse_without_spans, strip_spans

from qdsl.errors import LimitError, ModelError, Source
from qdsl.limits import Limits
from qdsl.syntax import ast, parse_expression, parse_program
from qdsl.syntax.grammar import get_keywords, get_reserved_words


def parse_expression_text(text, **limits):
    return parse_expression(Source("test", text), Limits(**limits))


def parse_statement(text):
    (only,) = parse_program(Source("test.qst", text), Limits())
    return only


def to_parenthesized(node):
    """Return fully parenthesized Python source for `node`."""
    render = to_parenthesized
    match node:
        case None:
            return ""
        case ast.Number() | ast.String():
            return f"({node.value!r})"
        case ast.Name():
            return node.name
        case ast.Unary():
            return f"({node.operator} {render(node.operand)})"
        case ast.Arithmetic() | ast.Comparison():
            steps = (
                f"{sign} {render(operand)}" for sign, operand in zip(node.operators, node.operands[1:], strict=True)
            )
            return f"({render(node.operands[0])} {' '.join(steps)})"
        case ast.Logic():
            return f"({f' {node.operator} '.join(map(render, node.operands))})"
        case ast.Power():
            return f"({render(node.base)} ** {render(node.exponent)})"
        case ast.Conditional():
            return f"({render(node.then)} if {render(node.condition)} else {render(node.otherwise)})"
        case ast.List():
            return f"[{', '.join(map(render, node.items))}]"
        case ast.Comprehension():
            inside = " ".join(map(render, (node.body, *node.clauses)))
            return f"({inside})" if node.generator else f"[{inside}]"
        case ast.For():
            return f"for {', '.join(map(render, node.targets))} in {render(node.items)}"
        case ast.If():
            return f"if {render(node.condition)}"
        case ast.Slice():
            return ":".join(map(render, (node.start, node.stop, node.step)))
        case ast.Index():
            return f"{render(node.target)}[{', '.join(map(render, node.indices))}]"
        case ast.Attribute():
            return f"{render(node.target)}.{node.name.name}"
    arguments = [*map(render, node.arguments), *(f"{name.name}={render(value)}" for name, value in node.keywords)]
    return f"{render(node.function)}({', '.join(arguments)})"


def test_expressions_group_as_in_python():
    rng = random.Random(1)
    for _ in range(1000):
        text = make_python_expression(rng, 5)
        assert python_ast.dump(python_ast.parse(to_parenthesized(parse_expression_text(text)))) == python_ast.dump(
            python_ast.parse(text)
        ), text


def test_line_breaks_are_insignificant():
    rng = random.Random(2)
    for _ in range(50):
        text = make_random_program(rng)
        assert parse_without_spans(text.replace(" ", "\n")) == parse_without_spans(text)


@pytest.mark.parametrize(
    ("text_form", "equivalent"),
    [
        ("let a = -x^2^-3", "let a = -(x ** (2 ** (-3)))"),
        ("let a = 1..5", "let a = (1)..(5)"),
        ("let a = i+1..n-1", "let a = (i + 1)..(n - 1)"),
        ("let a = 0.5..1.5", "let a = (0.5)..(1.5)"),
        ("let a = k in 1..3", "let a = k in (1..3)"),
        ("let a = [1, -2.5,\n 3e1, -4^2, 5]", "let a = [(1), -(2.5), (30.0), -(4^2), 5]"),
        ("let a = zeros((2, 3))", "let a = zeros([2, 3])"),
        ("let a = x[(i, j)]", "let a = x[i, j]"),
        ("let a = sum((i for (i, j) in e))", "let a = sum(i for i, j in e)"),
        ("let f(a, b,) = g(a, [b,],)[0,];", "let f(a, b) = g(a, [b])[0]"),
        ("real x start 1 in [0, 2] bits 3", "real x bits 3 in [0, 2] start 1"),
        ("real x powers 1..2 signed", "real x signed powers (1..2)"),
        ("integer j, k[2] in 0..3", "integer j in 0..3 integer k[2] in 0..3"),
        ("prefer a <= i weight i for i in r if c", "prefer a <= i for i in r if c weight i"),
        ("minimize a if c else b for i in r if d", "minimize (a if c else b) for i in r if (d)"),
        ("constraint 0 <= a\n  - b <= 1", "constraint 0 <= a - b <= 1"),
        ("minimize a\n-b", "minimize a - b"),
    ],
)
def test_equivalent_forms_have_equal_asts(text_form, equivalent):
    assert parse_without_spans(text_form) == parse_without_spans(equivalent)


@pytest.mark.parametrize(("text", "value"), [("1_000", 1000), ("007", 7), ("1e6", 1e6), ("2.", 2.0), (".5", 0.5)])
def test_numbers(text, value):
    assert repr(parse_expression_text(text).value) == repr(value)


def test_a_backslash_in_a_string_is_a_backslash():
    assert parse_expression_text(r"'data\new # 1.csv'").value == r"data\new # 1.csv"


def test_model_statement_fields():
    tree = parse_statement("loglik fit: y ~ normal(m, 1) if n > 1 for i in r weight w")
    parts = (tree.label, tree.body, tree.distribution, *tree.clauses, tree.weight)
    assert [part.span.text for part in parts] == ["fit", "y", "normal(m, 1)", "if n > 1", "for i in r", "w"]


def test_declaration_fields():
    real = parse_statement("real x[2, n] encoding binary start s bits 3 signed powers -1..1 in [0, 1]")
    parts = (real.name, *real.shape, real.domain, real.powers, real.bits, real.start, real.encoding)
    assert [part.span.text for part in parts] == ["x", "2", "n", "[0, 1]", "-1..1", "3", "s", "binary"]
    assert (real.kind, real.signed) == ("real", True)


def test_span_includes_parentheses():
    product = parse_expression_text("(a + b) * [-1, 2]")
    assert [part.span.text for part in (product, *product.operands)] == ["(a + b) * [-1, 2]", "(a + b)", "[-1, 2]"]
    assert product.operands[1].items[0].span.text == "-1"


@pytest.mark.parametrize("word", sorted(get_keywords() - get_reserved_words()))
def test_a_modifier_is_an_ordinary_name_elsewhere(word):
    text = "param X = X real X start X prefer X: X @ X <= X weight X for X in X"
    assert repr(parse_without_spans(text.replace("X", word))) == repr(parse_without_spans(text)).replace("X", word)


@pytest.mark.parametrize("word", sorted(get_reserved_words()))
def test_a_reserved_word_is_a_name_only_after_a_dot(word):
    assert parse_expression_text(f"t.{word}").name.name == word
    with pytest.raises(ModelError, match="reserved"):
        parse_statement(f"param {word} = 1")


@pytest.mark.parametrize("text", ["minimize a order", "real x bits8", "binary x letter = 1", "minimize a iffy"])
def test_keyword_prefix_of_a_name_is_not_a_token(text):
    with pytest.raises(ModelError):
        parse_without_spans(text)


def test_a_long_sum_and_a_long_list_stay_flat():
    assert len(parse_expression_text(" + ".join(["x"] * 20_000)).operands) == 20_000
    assert [item.value for item in parse_expression_text(str(list(range(100_000)))).items] == list(range(100_000))


@pytest.mark.parametrize(
    ("before", "after"),
    [("(1 + ", ")"), ("[", "]"), ("f(", ")"), ("-", ""), ("not ", ""), ("2^", ""), ("", ".T"), ("1 if c else ", "")],
)
def test_nesting_is_accepted_up_to_the_limit(before, after):
    parse_expression_text(before * 50 + "x" + after * 50, nesting=50)
    with pytest.raises(LimitError, match="nested 51 deep"):
        parse_expression_text(before * 2000 + "x" + after * 2000, nesting=50)


def test_at_most_ten_errors_are_reported():
    with pytest.raises(ModelError) as error_info:
        parse_without_spans("constraint a = 1\n" * 50)
    assert [diagnostic.span.line for diagnostic in error_info.value.diagnostics] == list(range(1, 11))


@pytest.mark.parametrize(("text", "fragment"), [("", "none"), ("1 +", "after `+`"), ("[1", "never"), ("a b", "quotes")])
def test_standalone_expression_diagnostics(text, fragment):
    with pytest.raises(ModelError) as error_info:
        parse_expression_text(text)
    assert fragment in str(error_info.value)


def test_threads_do_not_share_a_source():
    texts = [" + ".join([f"x{index}"] * 2000) for index in range(4)]
    with ThreadPoolExecutor(4) as pool:
        trees = list(pool.map(parse_expression_text, texts))
    for index, tree in enumerate(trees):
        assert strip_spans(tree.operands) == [("Name", f"x{index}")] * 2000
