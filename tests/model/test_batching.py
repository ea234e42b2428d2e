"""Statements that are bound as a batch, against the same statements evaluated by Python."""

import numpy as np
import pytest

import qdsl

STATEMENT_COUNT = 60
VARIABLE_COUNT = 8
TEMPLATES = [
    "{a}*x[{i}] {sign} {b}*x[{j}] {sign2} x[0] <= {c}",
    "{a}*y{i} {sign} y{j}**2 / 4 >= -{c}",
    "y{i} + x[{j}] != {c} or abs(x[{i}] - {c}) < 2",
    "sum(x[:{j}]) <= {c} * {c}",
    "sum({a} * x[k] * y{j} for k in range({i}) if k != {c}) <= 9",
    "x[-1] + x[{i}] in [{c}, 3]",
]
DECLARATIONS = f"integer x[{VARIABLE_COUNT}], {', '.join(f'y{i}' for i in range(VARIABLE_COUNT))} in 0..3\n"


def make_conditions(template, rng):
    def draw_slots():
        i, j = rng.integers(VARIABLE_COUNT, size=2)
        sign, sign2 = rng.choice(["+", "-"], 2)
        a, b, c = rng.integers(-3, 4), rng.choice([0.5, 2]), rng.integers(5)
        return {"a": a, "b": b, "c": c, "i": i, "j": j, "sign": sign, "sign2": sign2}

    return [template.format(**draw_slots()) for _ in range(STATEMENT_COUNT)]


def draw_values(rng):
    return {"x": rng.integers(4, size=VARIABLE_COUNT)} | {f"y{i}": rng.integers(4) for i in range(VARIABLE_COUNT)}


@pytest.mark.parametrize("template", TEMPLATES)
def test_violations_have_the_label_and_line_of_their_own_statement(template):
    rng = np.random.default_rng(0)
    conditions, values = make_conditions(template, rng), draw_values(rng)
    model = qdsl.parse(DECLARATIONS + "".join(f"constraint c{k}: {text}\n" for k, text in enumerate(conditions)))
    assert len(model.program.statements) == 1
    expected = [(f"c{k}", (), k + 2) for k, text in enumerate(conditions) if not eval(text, dict(values))]
    assert 0 < len(expected) < STATEMENT_COUNT
    assert [(item.label, item.index, item.line) for item in model.evaluate(values).violations] == expected


def test_objectives_and_preferences_add_up():
    rng = np.random.default_rng(1)
    terms, values = make_conditions("{a}*x[{i}]*y{j} {sign} {b}", rng), draw_values(rng)
    text = "".join(f"minimize cost: {term}\nprefer {term} == 1 weight {k}\n" for k, term in enumerate(terms))
    model = qdsl.parse(DECLARATIONS + text)
    assert len(model.program.statements) == 2
    costs = np.array([eval(term, dict(values)) for term in terms])
    evaluation = model.evaluate(values)
    assert evaluation.terms == {"cost": pytest.approx(costs.sum())}
    assert evaluation.objective == pytest.approx(costs.sum() + (costs - 1) ** 2 @ np.arange(STATEMENT_COUNT))


def test_a_batched_independent_set_of_a_path_is_solved():
    text = "".join(f"binary v{i} maximize v{i}\n" for i in range(41))
    text += "".join(f"constraint v{i} + v{i + 1} <= 1\n" for i in range(40))
    assert qdsl.parse(text).solve(seed=0).objective == 21


def test_errors_point_at_their_own_statements_in_source_order():
    lines = ["binary x[50]", *(f"constraint x[{i}] <= 1" for i in range(50))]
    lines[20], lines[30] = "constraint x[77] <= 1", "let a = undeclared"
    with pytest.raises(qdsl.ModelError) as error_info:
        qdsl.parse("\n".join(lines))
    assert [diagnostic.span.line for diagnostic in error_info.value.diagnostics] == [21, 31]


def test_negative_literal_indices_still_count_from_the_end():
    model = qdsl.parse("integer x[40] in 0..99\n" + "".join(f"minimize {i} * x[-{i}]\n" for i in range(1, 41)))
    assert model.evaluate({"x": np.arange(40)}).objective == sum(i * (40 - i) for i in range(1, 41))


def test_a_later_declaration_does_not_shadow_a_builtin_in_a_batch():
    text = "binary x[40]\n" + "".join(f"minimize {i} * pi * x[{i}]\n" for i in range(40)) + "param pi = 1"
    assert qdsl.parse(text).evaluate({"x": np.ones(40)}).objective == pytest.approx(780 * np.pi)


def test_a_lowering_error_points_at_its_own_statement():
    text = "binary x[40]\n" + "".join(f"minimize x[{i}] / {abs(i - 25)}\n" for i in range(40))
    with pytest.raises(qdsl.ModelError) as error_info:
        qdsl.parse(text).compile()
    assert error_info.value.diagnostics[0].span.line == 27


def test_repeated_declarations_count_towards_the_variable_limit():
    text = "integer a[3] in 0..5\ninteger b[3] in 0..5\ninteger c[3] in 0..4\nmaximize a + b + c"
    assert (
        qdsl.parse(text, limits=qdsl.Limits(variables=9)).evaluate(dict.fromkeys("abc", (5, 0, 0))).violations[0].label
        == "c"
    )
    with pytest.raises(qdsl.LimitError, match=r":2:1: .* 6 variables"):
        qdsl.parse(text, limits=qdsl.Limits(variables=5))
