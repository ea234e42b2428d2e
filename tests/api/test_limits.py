"""Each limit rejects an oversized statement, with its position, before the memory is allocated."""

import tracemalloc

import pytest

import qdsl

DOUBLING = " ".join(f"let f{k + 1}(t) = f{k}(t) + f{k}(t + 1)" for k in range(40))


@pytest.mark.parametrize(
    ("limit", "text"),
    [
        ("variables", "binary y[100000, 100000]"),
        ("terms", "minimize x[0] * len(1..1e12)"),
        ("terms", "minimize x[0] * i * j for i in range(1e5) for j in range(1e5)"),
        ("terms", "minimize x[0] for i in range(1e5) for j in range(1e5) if i != j"),
        ("terms", "minimize outer(x, x)"),
        ("terms", "minimize sum(x * i) for i in range(20000)"),
        ("terms", "minimize x[0] * sum(row) for row in ones(5, 20000) for i in range(20000)"),
        ("terms", "integer k[9000] in 0..100000 constraint alldiff(k)"),
        ("terms", "integer k[20000] in 0..19999 minimize k[k]"),
        ("nesting", "minimize " + "abs(" * 600 + "x" + ")" * 600),
    ],
    ids=lambda text: text[:50],
)
def test_a_refusal_names_its_line_and_limit_and_takes_little_memory(limit, text):
    check_refusal(limit, text, qdsl.Model.solve)


@pytest.mark.parametrize(
    ("limit", "text"),
    [
        ("variables", "choice c[20000] in sqrt(range(20000)) minimize c"),
        ("terms", "minimize sum(x) * sum(x[::-1])"),
        ("terms", "minimize sum(x)^4"),
        ("table_size", "permutation p[20000] minimize sqrt(p[0] * p[1])"),
        ("degree", "integer k[3] in 0..99999 minimize (k[0] * k[1] * k[2])^30"),
    ],
)
def test_an_expansion_that_only_a_bqm_needs_is_refused_by_compile(limit, text):
    check_refusal(limit, text, qdsl.Model.compile)


def check_refusal(limit, text, operation):
    tracemalloc.start()
    try:
        with pytest.raises(qdsl.LimitError, match=rf"(?s)<text>:2:.*{limit}=N"):
            operation(qdsl.parse(f"binary x[20000]\n{text}"))
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


def test_calls_that_double_at_each_level_are_refused():
    with pytest.raises(qdsl.LimitError, match="nested calls"):
        qdsl.parse(f"binary x let f0(t) = t {DOUBLING} minimize f40(x)", limits=qdsl.Limits(terms=10**6))


def test_a_limit_can_be_raised():
    text = "binary x[70] maximize prod(x)"
    assert qdsl.parse(text, limits=qdsl.Limits(degree=70)).expanded.problem.costs[0].polynomial.degree == 70


def test_slices_of_many_lengths_count_together():
    with pytest.raises(qdsl.LimitError, match=r"<text>:2:.*arrays of this loop"):
        qdsl.parse("binary x[2000]\nconstraint sum(x[:i]) <= i for i in range(2000)", limits=qdsl.Limits(terms=10**5))


def test_too_many_bits_point_to_the_declaration():
    with pytest.raises(qdsl.LimitError, match=r"<text>:2:9: .* bits"):
        qdsl.parse("binary b\ninteger k in 0..1e9 encoding unary\nminimize b * k").compile()
