"""The size and weights of each rewrite, against closed forms."""

import itertools

import dimod
import numpy as np
import pytest
from support.ground_states import find_ground_states, list_states

import qdsl
from qdsl.bqm import to_bqm
from qdsl.errors import LimitError, UsageError
from qdsl.lowering import lower_program


def encode_model(text, limits=None, **params):
    return to_bqm(lower_program(qdsl.parse(text, params=params, limits=limits).program).problem)


def count_added_bits(text):
    report = encode_model(text).report.values()
    return sum(part.slack_bits for part in report), sum(part.auxiliary_bits for part in report)


@pytest.mark.parametrize(
    ("declaration", "labels"),
    [
        ("binary q[1, 2]", ["q[0,0]", "q[0,1]"]),
        ("integer k in 3..7", ["k.b0", "k.b1", "k.b2"]),
        ("integer k in 3..5 encoding unary", ["k.u0", "k.u1"]),
        ("integer k in 4..4", []),
        ("real x powers [2, -1, -2]", ["x.b2", "x.b-2", "x.b-1"]),
        ("real x powers [0, 0]", ["x", "x~2"]),
        ('choice c in ["a", "b", "c"]', ["c=a", "c=b", "c=c"]),
        ('choice c in ["a", "b", "c"] encoding domainwall', ["c>=b", "c>=c"]),
        ('choice c in ["a", "b"]', ["c=b"]),
        ("permutation p[2]", ["p[0]=0", "p[0]=1", "p[1]=0", "p[1]=1"]),
    ],
)
def test_labels(declaration, labels):
    assert list(encode_model(declaration).bqm.variables) == labels


@pytest.mark.parametrize("max_value", [1, 2, 4, 7, 11, 300])
def test_an_integers_bits_reach_its_range_and_no_more(max_value):
    model = encode_model(f"integer k in 0..{max_value}")
    assert set(model.decode(list_states(max_value.bit_length()))[:, 0]) == set(range(max_value + 1))


def test_any_bits_decode_to_a_permutation():
    assignments = encode_model("permutation p[3]").decode(list_states(9))
    assert (np.sort(assignments) == [0, 1, 2]).all()
    assert encode_model("permutation p[3]").decode([0, 0, 0, 1, 0, 0, 0, 0, 1]).tolist() == [[1, 0, 2]]


def test_samples_may_be_spins_in_any_order():
    model = encode_model("integer k in 0..255")
    spins = {f"k.b{power}": 1 if 200 >> power & 1 else -1 for power in reversed(range(8))}
    assert model.decode(dimod.SampleSet.from_samples(spins, "SPIN", 0, sort_labels=False)).tolist() == [[200]]
    with pytest.raises(UsageError, match=r"k\.b0"):
        model.decode(dimod.SampleSet.from_samples({"k": 1}, "BINARY", 0))


def test_least_squares_on_powers_of_two_has_the_closed_form():
    matrix, bit_values = np.array([[1.3, 0.4], [-1.0, 1.1]]), 2.0 ** np.arange(-2, 2)
    bqm = encode_model("param A  real v[2] powers -2..1  energy (A @ v - [1, 0])^2", A=matrix).bqm
    gram, bits = matrix.T @ matrix, [(r, w, f"v[{r}].b{int(np.log2(w))}") for r in range(2) for w in bit_values]
    assert bqm.offset == pytest.approx(1)
    for r, w, label in bits:
        assert bqm.linear[label] == pytest.approx(w * w * gram[r, r] - 2 * w * matrix[0, r])
    for (r, w, first), (s, z, second) in itertools.combinations(bits, 2):
        assert bqm.quadratic[first, second] == pytest.approx(2 * w * z * gram[r, s])


@pytest.mark.parametrize(
    ("statement", "slack"),
    [
        ("constraint sum(x) <= 1", 0),
        ("constraint sum(x) >= 8", 0),
        ("constraint x[0] <= x[1]", 0),
        ("constraint sum(x[1:]) <= 100 * x[0]", 0),
        ("constraint k <= 20 * x[0]", 0),
        ("constraint [5, 6, 7] @ x[:3] <= 9", 0),
        ("constraint sum(x) <= 9", 0),
        ("constraint sum(x) == 4", 0),
        ("constraint 10 * sum(x) <= 39", 1),
        ("constraint sum(x) + k >= 26", 1),
        ("constraint sum(x) <= 3 weight 2", 2),
        ("prefer x[0] <= x[1]", 0),
        ("prefer sum(x) <= 1", 1),
    ],
)
def test_slack_bit_count_is_minimal(statement, slack):
    assert count_added_bits(f"binary x[9]  integer k in 0..20  {statement}") == (slack, 0)


def test_a_minimised_maximum_needs_no_selectors():
    text = "binary x[14]  {} max(sum(x[:7]), sum(x[7:]))"
    assert count_added_bits(text.format("minimize"))[1] == 3
    assert count_added_bits(text.format("maximize"))[1] > 3


def test_low_autocorrelation_shares_its_products():
    text = "spin s[40]  minimize sum(s[i] * s[i + k] for i in range(40 - k))^2 for k in 1..39"
    model, assignments = encode_model(text), np.random.default_rng(0).integers(0, 2, 40)
    correlations = np.correlate(2 * assignments - 1, 2 * assignments - 1, "full")[40:]
    assert model.bqm.num_variables <= 420
    assert model.bqm.energy((model.encode(assignments), model.labels)) == (correlations**2).sum()


def test_a_long_product_takes_a_bit_for_each_factor_past_two():
    model = encode_model("binary x[9]  maximize prod(x)")
    min_energy, states = find_ground_states(model.bqm)
    assert (model.bqm.num_variables, min_energy, states.tolist()) == (16, -1, [[1] * 16])


DISTANCES = np.abs(np.arange(6)[:, None] ** 2 - np.arange(6) ** 2)


@pytest.mark.parametrize(
    ("text", "bound"),
    [
        ("binary x[5]  maximize [9, 4, 6, 5, 3] @ x  constraint [3, 4, 5, 6, 7] @ x <= 11", 5),
        ("binary x[3]  minimize [9, 4, 6] @ x  constraint sum(x) >= 1", 4),
        ("permutation p[6]  minimize D[p[t], p[(t + 1) % 6]] for t in range(6)", 25),
        (
            """binary x[6, 6]  constraint sum(x, axis=0) == 1  constraint sum(x, axis=1) == 1
            minimize x[t] @ D @ x[(t + 1) % 6] for t in range(6)""",
            25,
        ),
        ("choice c[6] in range(3)  minimize D[i, j] * (c[i] == c[j]) for i in range(6) for j in range(i)", 95 / 3),
        ("binary x[6, 3]  constraint sum(x, axis=1) == 1  minimize D * (x @ x.T) / 2", 95 / 3),
    ],
)
def test_weights_are_just_above_their_local_bounds(text, bound):
    assert bound < encode_model(f"param D  {text}", D=DISTANCES).weights.max() < 1.02 * bound


def test_the_users_weight_is_kept():
    model = encode_model("binary x[2]  maximize 100 * sum(x)  constraint 2 * sum(x) == 2 weight 3")
    assert model.bqm.energy({"x[0]": 1, "x[1]": 1}) == -200 + 3 * 2**2
    assert not model.report[1].automatic


@pytest.mark.parametrize("sense", ["<=", ">=", "=="])
def test_a_short_row_with_no_common_step_is_exact(sense):
    roots = np.sqrt([2, 3, 5, 7, 11, 13])
    model = encode_model(
        f"param r  binary x[6]  maximize sum(x * (r - 2.5))  constraint r @ x {sense} r[1] + r[4]", r=roots
    )
    states = list_states(6)
    residuals = states @ roots - roots[1] - roots[4]
    is_feasible = {"<=": residuals < 1e-9, ">=": residuals > -1e-9, "==": abs(residuals) < 1e-9}[sense]
    assert (model.find_violated_penalties(model.encode(states)).any(axis=1) == ~is_feasible).all()
    assert not model.notes


def test_a_long_row_with_no_common_step_admits_nothing_infeasible():
    rng = np.random.default_rng(0)
    sizes, states = rng.normal(size=30), rng.integers(0, 2, (5000, 30))
    bound = np.sort(states @ sizes)[2500] - 1e-7
    model = encode_model("param a  param b  binary x[30]  constraint a @ x <= b", a=sizes, b=bound)
    is_penalised = model.find_violated_penalties(model.encode(states)).any(axis=1)
    assert is_penalised[states @ sizes > bound].all()
    assert not is_penalised[states @ sizes < bound - 0.01].any()
    assert "may exclude feasible points" in model.notes[0]


def test_cancellation_residue_is_pruned():
    assert encode_model("binary a  binary b  energy (0.1 * a + 3 * b)^2 - 0.6 * a * b").bqm.num_interactions == 0


def test_too_many_terms_are_refused_at_their_statement():
    with pytest.raises(LimitError, match=r"(?s):2:1: .*past the limit of 1,000"):
        encode_model("binary x[100]\nconstraint sum(x) == 3", qdsl.Limits(terms=1000))


def test_overlapping_long_squares_are_expanded():
    rng = np.random.default_rng(0)
    blocks, assignments = rng.integers(-3, 4, (100, 60, 40)), rng.integers(0, 2, (100, 40))
    model = encode_model("param A  binary x[100, 40]  minimize (A[k] @ x[k] - 1)^2 for k in range(100)", A=blocks)
    expected = ((np.einsum("kij,kj->ki", blocks, assignments) - 1) ** 2).sum()
    assert model.bqm.energy((assignments.ravel(), model.labels)) == expected


@pytest.mark.parametrize("second", ["integer b[2] in -1..4", "integer b[2] in 0..3 encoding unary", "spin b[2]"])
def test_a_dense_quadratic_of_numbers_keeps_its_value_in_bits(second):
    rng = np.random.default_rng(0)
    quadratic_costs, linear_costs = rng.normal(size=(4, 4)), rng.normal(size=4)
    text = "param Q param c binary idle real a[2] in [-1, 2] bits 3 {} let x = [a[0], b[0], a[1], b[1]] "
    model = qdsl.parse(
        text.format(second) + "minimize x @ Q @ x + c @ x + idle", params={"Q": quadratic_costs, "c": linear_costs}
    )
    compiled = model.compile()
    for bits in rng.integers(2, size=(20, len(compiled.bqm))):
        sampleset = dimod.SampleSet.from_samples_bqm((bits, list(compiled.bqm.variables)), compiled.bqm)
        values = compiled.decode(sampleset).values
        x = np.column_stack([values["a"], values["b"]]).ravel()
        assert sampleset.first.energy == pytest.approx(x @ quadratic_costs @ x + linear_costs @ x + values["idle"])


@pytest.mark.parametrize("condition", ["y[a] == 1", "y[a] >= 1", "y[a] == 0", "not y[a]", "y[a]"])
def test_a_bit_indexed_by_a_choice_is_constrained_without_added_bits(condition):
    assert count_added_bits(
        f"choice a[3] in range(14) binary y[14] minimize sum(y) - sum(a) constraint {condition}"
    ) == (
        0,
        0,
    )


@pytest.mark.parametrize("encoding", ["onehot", "domainwall"])
@pytest.mark.parametrize("seed", range(10))
def test_facility_location_assigns_only_open_facilities(seed, encoding):
    rng = np.random.default_rng(seed)
    service_costs, opening_costs = rng.integers(-9, 10, (2, 4)), rng.integers(1, 30, 4)
    text = f"param C param f choice a[2] in range(4) encoding {encoding} binary y[4] constraint y[a] == 1 "
    compiled = qdsl.parse(
        text + "minimize C[0, a[0]] + C[1, a[1]] + f @ y", params={"C": service_costs, "f": opening_costs}
    ).compile()
    pairs = itertools.product(range(4), repeat=2)
    best = min(service_costs[0, a] + service_costs[1, b] + opening_costs[list({a, b})].sum() for a, b in pairs)
    min_energy, states = find_ground_states(compiled.bqm)
    assert min_energy == pytest.approx(best)
    for state in states:
        sampleset = dimod.SampleSet.from_samples((state[None], compiled.bqm.variables), "BINARY", 0)
        assert compiled.decode(sampleset).objective == best
