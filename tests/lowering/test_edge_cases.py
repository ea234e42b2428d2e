"""Near-boundary values, undefined values and shared conditions, where lowering and the evaluator could disagree."""

import numpy as np
import pytest

import qdsl

LARGE = "integer x in 1000000000..1000000007"
ROOTS = "binary x[6] let w = sqrt([2, 3, 5, 7, 11, 13])"
ROOT_SUM = np.sqrt([2, 5, 11]).sum()


@pytest.mark.parametrize(
    ("text", "objective"),
    [
        (f"{LARGE} maximize x - 1e9 constraint x < 1000000003.5", 3),
        (f"{LARGE} minimize x - 1e9 constraint not x <= 1000000003.5", 4),
        (f"{LARGE} minimize x - 1e9 constraint x != 1000000000.5", 0),
        ("choice c in 1e9 + [0.5, 1.5, 2.5] maximize c - 1e9 constraint c <= 1000000001.6", 1.5),
        ("integer k in 0..200 minimize k constraint floor(0.29 * k) >= 29", 100),
        ("integer k in 0..200 maximize k constraint ceil(0.07 * k) <= 7", 100),
        ("integer k in 0..3 maximize k constraint alldiff(0.1 * k, 0.3)", 2),
        ("integer k[3] in 0..20 minimize sum(k) - 9 * (sum(k) / 3 >= 0.3333333334)", -7),
        (f"{ROOTS} maximize w @ x constraint w @ x == {ROOT_SUM - 1e-9}", ROOT_SUM),
        (f"{ROOTS} maximize w @ x constraint w @ x <= {ROOT_SUM - 1e-9}", ROOT_SUM),
        ("binary x[3] maximize sum(x) prefer x <= [inf, 0, 1] weight 5 prefer x >= -inf", 2),
        ("binary y[3] choice a in 1..2 minimize [1, 5, 3] @ y constraint y[a]", 3),
        ("binary y[3] integer k in 0..2 maximize k - sum(y) / 2 constraint y[min(k + 1, 2)] == 1", 1.5),
        ("integer k in 0..3 maximize k constraint k < 3 and [5, 1, 7][k] <= 5", 1),
        ("integer k in 0..3 maximize k constraint k == 3 or [5, 1, 7][k] <= 5", 3),
        ("integer k[2] in 0..3 let d = [0, 2] maximize k constraint sum(sqrt(k / d) if d > 0 else 0) <= 1", 5),
    ],
)
def test_enumeration_proves_the_optimum(text, objective):
    result = qdsl.parse(text).solve("exact")
    assert (result.status, result.objective) == ("optimal", pytest.approx(objective))


@pytest.mark.parametrize(
    "text",
    [
        "binary y[3] integer k in 0..2 constraint y[k + 1] == 1",
        "binary y[3] integer k in 0..2 maximize y[k + 1] == 1",
        "integer k in 1..3 maximize k constraint 2 <= [5, 1, 7][k] <= 9",
        "choice c[2] in range(3) constraint c <= [1, 0 / 0]",
        "binary x[0], b minimize x + b",
        "binary x[4] minimize (1e200 * sum(x) - 1)^2",
        "binary x minimize x * (1.1^900 % 7)",
        "binary x let noise(i) = random() minimize x",
    ],
)
def test_undefined_model_is_rejected_not_infeasible(text):
    with pytest.raises(qdsl.ModelError):
        qdsl.parse(text).solve()


@pytest.mark.parametrize("link", ["{0} and {0}", "{0} or {0}", "{0} if x[0] else {0}"])
@pytest.mark.parametrize(("first", "status"), [("x[0] > x[1]", "optimal"), ("x[0] > 2", "infeasible")])
def test_condition_shared_by_billions_of_paths(link, first, status):
    chain = " ".join(f"let c{k + 1} = {link.format(f'c{k}')}" for k in range(34))
    assert qdsl.parse(f"binary x[2] let c0 = {first} {chain} constraint c34").solve("exact").status == status


def test_the_middle_of_a_chain_is_bound_once():
    assert qdsl.parse("binary x maximize " + "(0 < " * 34 + "x" + " < 2)" * 34).solve("exact").objective == 1


def test_explicit_sum_equals_its_terms():
    random = np.random.default_rng(0)
    point = {"x": random.integers(-3, 4, (2, 3)), "s": -1, "c": 0.5}
    factors = {"s": -1, "c": 0.5, "3": 3, "-0.25": -0.25, "abs(s - 1)": 2}
    factors |= {f"x[{i}, {j}]": point["x"][i, j] for i, j in np.ndindex(2, 3)}
    terms = [(random.choice(["+", "-"]), random.choice(list(factors), random.integers(1, 4))) for _ in range(60)]
    total = sum(int(f"{sign}1") * np.prod([factors[name] for name in names]) for sign, names in terms)
    text = " ".join(f"{sign} {' * '.join(names)}" for sign, names in terms)
    model = qdsl.parse(f"integer x[2, 3] in -3..3 spin s choice c in [2, 0.5, 7] minimize {text}")
    compiled = model.compile()
    assert model.evaluate(point).objective == pytest.approx(total)
    assert compiled.bqm.energy(compiled.encode(point)) == pytest.approx(total)


@pytest.mark.parametrize("statement", ["minimize (sqrt(k * j) - 50)^2", "constraint (k * j % 7 - 3)^2 <= 1"])
def test_arithmetic_on_a_table_is_one_table(statement):
    problem = qdsl.parse(f"integer k, j in 0..63 {statement}").lowered.problem
    assert (len(problem.factors), len(problem.constraints), len(problem.domain_sizes)) == (1, 0, 2)


def test_minimum_of_few_switched_costs_needs_no_slack():
    model = qdsl.parse("binary y[4] minimize 9 * sum(y) + min([30, 17, 25, 8] + 999 * (1 - y))")
    assert model.compile().bqm.num_variables <= 8
    assert model.solve("neal", seed=1).objective == 17
