"""Expressions against their equivalents in Python and NumPy, with `x` and `M` as data and as variables."""

import numpy as np
import pytest
from scipy.special import logsumexp

import qdsl

x = np.array([3, 1, 4, 1, 5])
M = np.array([[2, 7, 1, 8], [2, 8, 1, 8], [4, 5, 9, 0]])
T = np.arange(24).reshape(2, 3, 4)
DATA = f"param x = {x.tolist()} param M = {M.tolist()}"
VARIABLES = "integer x[5] in 0..9 integer M[3, 4] in 0..9"
COMMON = 'let T = reshape(range(24), 2, 3, 4) let names = ["b", "a", "c"] let f(a, b) = a * b + 1'

PAIRS = [
    ("-x^2 + 2^-3", -(x**2) + 0.125),
    ("x // 2 + x % -3", x // 2 + x % -3),
    ("x[-1] + x[:-1]", x[-1] + x[:-1]),
    ("x[::-1]", x[::-1]),
    ("x[1:100:2]", x[1::2]),
    ("x[[0, -1]]", x[[0, -1]]),
    ("M.T[1]", M.T[1]),
    ("M[:, [2, 0]]", M[:, [2, 0]]),
    ("M[[0, 2], [1, 3]]", M[[0, 2], [1, 3]]),
    ("T[0, :, [1, 2]] * x[0]", T[0, :, [1, 2]] * x[0]),
    ("T[:, [[0], [2]], [1, 2, 3]] * x[0]", T[:, [[0], [2]], [1, 2, 3]] * x[0]),
    ("T[x[1], x[1] + 1]", T[1, 2]),
    ("M[x[1], :]", M[1]),
    ("x[x[1:3]]", x[x[1:3]]),
    ("M[T[0] > 6]", M[T[0] > 6]),
    ("[x[i] * j for i in range(5) for j in i..2]", [x[i] * j for i in range(5) for j in range(i, 3)]),
    ("[[M[i, j] for i in range(3)] for j in range(4)]", M.T),
    ("[sum(x[:i]) for i in 0..5]", [x[:i].sum() for i in range(6)]),
    ("[x[:i] @ x[5 - i:] for i in 1..5]", [x[:i] @ x[5 - i :] for i in range(1, 6)]),
    ("[sum(v for v in x[i:]) for i in range(5)]", [x[i:].sum() for i in range(5)]),
    ("[len([j for j in range(i) if j % 2]) * x[0] for i in range(5)]", [i // 2 * 3 for i in range(5)]),
    ("[sum(M[i][range(4) > i]) for i in range(3)]", [M[i][np.arange(4) > i].sum() for i in range(3)]),
    ("[sum(max(M[i, :j]) for j in 1..i+1) for i in range(3)]", [2, 10, 18]),
    ("[x[i - 1] if i > 0 else -1 for i in range(5)]", [-1, *x[:-1]]),
    ("[i > 0 and x[i - 1] < x[i] for i in range(5)]", [0, 0, 1, 0, 1]),
    ("[i == 4 or x[i + 1] > 3 for i in range(5)]", [0, 1, 0, 1, 1]),
    ("[x[k] for k in range(4, -1, -2)]", x[[4, 2, 0]]),
    ("[a * b for a, b in M.T[:, 1:]]", M[1] * M[2]),
    ("[row[j] for row in M for j in [3, 0]]", M[:, [3, 0]].ravel()),
    ("[row @ M.T for row in M]", M @ M.T),
    ("[M @ row for row in M]", M @ M.T),
    ("[a @ b for a in M for b in M]", (M @ M.T).ravel()),
    ("[T[k] @ M.T for k in range(2)]", T @ M.T),
    ("[M.T @ T[k] for k in range(2)]", M.T @ T),
    ("[[i, x[i], 7] for i in range(2)]", [[0, 3, 7], [1, 1, 7]]),
    ("[f(x[i], M[0]) for i in range(2)]", [x[i] * M[0] + 1 for i in range(2)]),
    ("f(b=x, a=2)", 2 * x + 1),
    ("x if x > 2 else -x", np.where(x > 2, x, -x)),
    ("x if range(5) > 2 else 0", np.where(np.arange(5) > 2, x, 0)),
    ("1 < x <= 4", (x > 1) & (x <= 4)),
    ("not x - 1", x == 1),
    ("(x > 1) + (x > 3)", (x > 1) * 1 + (x > 3)),
    ("x in [1, 5]", np.isin(x, [1, 5])),
    ("[x[i] not in M[i] for i in range(3)]", [1, 0, 0]),
    ("0.1 * x[0] == 0.3", 1),
    ("sum(M, axis=0)", M.sum(axis=0)),
    ("prod(M, axis=-1)", M.prod(axis=1)),
    ("std(M, axis=1)", M.std(axis=1)),
    ("mean(row for row in M)", M.mean(axis=0)),
    ("[std(M[k] * i for k in range(3)) for i in 1..2]", [M.std(axis=0), 2 * M.std(axis=0)]),
    ("argmin(x) + 10 * argmax(M)", x.argmin() + 10 * M.argmax()),
    ("argmax(M, axis=1)", M.argmax(axis=1)),
    ("min(x, 3, x[::-1])", np.minimum(np.minimum(x, 3), x[::-1])),
    ("logsumexp(300 * M, axis=0)", logsumexp(300 * M, axis=0)),
    ("[any(M > 8, axis=1), all(M, axis=1)]", [(M > 8).any(axis=1), M.all(axis=1)]),
    ("[alldiff(x), alldiff(x[:3]), alldiff(x[0], 4)]", [0, 1, 1]),
    ("sum(x[9] for i in 1..0) + prod(x[i] for i in 1..0)", 1),
    ("outer(x, M[0])", np.outer(x, M[0])),
    ("diag(x)", np.diag(x)),
    ("diag(M)", np.diag(M)),
    ("reshape(M, -1, 2)", M.reshape(-1, 2)),
    ("columns(1, M, x[:3])", np.column_stack([np.ones(3), M, x[:3]])),
    ("solve(M[:, :3], x[:3])", np.linalg.solve(M[:, :3], x[:3])),
    ("logdet(M @ M.T)", np.log(np.linalg.det(M @ M.T))),
    ('index(names, ["c", "b"]) * x[0]', [6, 0]),
    ("index([5, 4, 3, 1], x)", [2, 3, 1, 3, 0]),
    ('names[x[1]] == "a"', 1),
    ("codes(names) + dummies(names) @ x[:2]", [4, 0, 3]),
    ("x[0]^50", 3.0**50),
    ("x[4] * 4e18 // 1 + x[4] * 4000000000000000000", 4e19),
]


@pytest.mark.parametrize(("text", "expected"), PAIRS, ids=[text for text, _ in PAIRS])
def test_data_and_variables_agree_with_numpy(text, expected):
    expected = np.asarray(expected, float)
    output = qdsl.parse(f"{DATA} {COMMON} output o = {text}").solve().outputs["o"]
    assert np.shape(output) == expected.shape
    np.testing.assert_allclose(output, expected, rtol=1e-12)

    weights = np.random.default_rng(0).random(expected.shape)
    model = qdsl.parse(f"{VARIABLES} {COMMON} param w minimize w * ({text})", {"w": weights})
    assert model.evaluate({"x": x, "M": M}).objective == pytest.approx((weights * expected).sum(), rel=1e-12)


def test_chunked_filter_and_join_preserve_iteration_order():
    keys = np.random.default_rng(1).integers(400, size=900)
    text = "output o = [i * 1000 + j for i in range(900) for j in range(900) if {}]"
    expected = np.argwhere(keys[:, None] == keys) @ [1000, 1]
    for condition in ("k[j] == k[i]", "k[j] - k[i] == 0", "k[i] == k[j] and j >= 0"):
        np.testing.assert_array_equal(
            qdsl.parse("param k " + text.format(condition), {"k": keys}).solve().outputs["o"], expected
        )


def test_a_join_does_not_try_every_pair():
    text = "output o = sum(1 for i in range(200000) for j in range(200000) if 2 * j == i)"
    assert qdsl.parse(text).solve().outputs["o"] == 100000


def test_tables_by_column_row_and_filter():
    table = {"name": ["a", "b", "c"], "age": [25, 35, 45], "pay": [1.0, np.nan, 3.0]}
    outputs = (
        qdsl.parse(
            """param t
        output older = t[t.age > 30].name
        output paid = [pay for name, age, pay in t if name != "b"]
        output rows = [row.age for row in t]
        output complete = drop_missing(t)[["age", "pay"]]
        output last = t[-1].name""",
            {"t": table},
        )
        .solve()
        .to_dict()["outputs"]
    )
    assert outputs == {
        "older": ["b", "c"],
        "paid": [1, 3],
        "rows": [25, 35, 45],
        "complete": [[25, 1], [45, 3]],
        "last": "c",
    }


def test_random_depends_on_seed_and_call_index_but_not_formatting():
    def draw_random_values(text, seed):
        return qdsl.parse(text, seed=seed).solve().outputs["o"].tolist()

    first = draw_random_values("output o = [random(2), random(2)]", 1)
    assert first[0] != first[1]
    assert (
        first
        == draw_random_values("# moved\noutput o = [\n  random(2),\n  random(2)]", 1)
        != draw_random_values("output o = [random(2), random(2)]", 2)
    )


def test_a_later_name_does_not_shadow_a_builtin_in_an_earlier_function():
    assert qdsl.parse("let f(v) = mean(v) param mean = 10 output o = f([1, 3]) + mean").solve().outputs["o"] == 12


def test_a_replaced_default_is_not_evaluated():
    assert qdsl.parse('param n = len(table("absent.csv")) output o = n', {"n": 4}).solve().outputs["o"] == 4


def test_outputs_may_filter_and_loop_by_the_solution():
    result = qdsl.parse(
        """binary open[3] maximize [1, -1, 2] @ open
        output cities = ["a", "b", "c"][open == 1]
        output indices = [i for i in range(3) if open[i]]
        output count = len(cities)
        output out_of_range = [1, 2][count]"""
    ).solve()
    assert result.to_dict()["outputs"] == {"cities": ["a", "c"], "indices": [0, 2], "count": 2, "out_of_range": None}
    assert "`out_of_range` has no value" in result.notes[0]


def test_a_loop_over_rows_that_an_outer_loop_selects():
    text = 'param t output pairs = [[k, row.cost] for k in range(3) for row in t[t.group == ["b", "c", "a"][k]]]'
    table = {"group": ["a", "b", "a", "b"], "cost": [3, 4, 5, 6]}
    assert qdsl.parse(text, {"t": table}).solve().outputs["pairs"].tolist() == [[0, 4], [0, 6], [2, 3], [2, 5]]


def test_columns_stacks_string_constants_with_string_choices():
    text = 'choice day[2] in ["Mon", "Tue"] constraint day[0] > day[1] output plan = columns(["art", "law"], day)'
    assert qdsl.parse(text).solve().outputs["plan"].tolist() == [["art", "Tue"], ["law", "Mon"]]
