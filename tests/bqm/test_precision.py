"""A compiled model is refused, or its ground states are the optima in exact arithmetic."""

import itertools
import pickle
from fractions import Fraction

import dimod
import numpy as np
import pytest

import qdsl
from qdsl.cli.app import execute_command
from qdsl.errors import ModelError

PARTITION = "param w = 1000000000 + [98, 17, 49, 18, 78, 20]\nspin s[6]\nminimize (w @ s)^2"
STATES = np.array(list(itertools.product([0, 1], repeat=5)))


def find_ground_states(compiled):
    """Return the values of `x` at the lowest energy of the stored biases, summed as fractions."""
    bqm, labels = compiled.bqm, list(compiled.bqm.variables)
    samples = dimod.ExactSolver().sample(bqm)
    magnitude = abs(bqm.offset) + sum(map(abs, bqm.linear.values())) + sum(map(abs, bqm.quadratic.values()))
    energies = {}
    for sample in samples.lowest(rtol=0, atol=1e-13 * magnitude).samples():
        biases = [bias for label, bias in bqm.linear.items() if sample[label]]
        biases += [bias for (first, second), bias in bqm.quadratic.items() if sample[first] and sample[second]]
        energies[tuple(int(sample[label]) for label in labels)] = sum(map(Fraction, biases))
    lowest = min(energies.values())
    return {bits[:5] for bits, energy in energies.items() if energy == lowest}


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (PARTITION, 3),
        ("spin s[4]\nminimize ((10000000 + [0.98, 0.17, 0.49, 0.18]) @ s)^2", 2),
        ("spin s[4]\nminimize ((1 + 1e-9 * sqrt([2, 3, 5, 7])) @ s)^2", 2),
        ("binary x[3]\nminimize [3, 5, 4] @ x\nprefer [4336, 4281, 1530] @ x == 5811 weight 1e12", 3),
        ("binary x[3]\nminimize sqrt([3, 5, 2]) @ x\nprefer [4336, 4281, 1530] @ x <= 5811 weight 1e12", 3),
        ("integer k in 0..10^10\nminimize (k - 123456789)^2", 2),
        ("binary x[3]\nminimize 1e18 * sum(x) + [1, 2, 3] @ x\nconstraint sum(x) == 1", 2),
    ],
)
@pytest.mark.parametrize("method", ["compile", "to_cqm"])
def test_significant_rounding_is_refused_at_its_statement(text, line, method):
    compile_model = getattr(qdsl.parse(text), method)
    with pytest.raises(ModelError, match=rf"(?s):{line}:\d+: .*float64.*allow_inexact"):
        compile_model()
    compiled = pickle.loads(pickle.dumps(compile_model(allow_inexact=True)))
    assert not compiled.exact
    assert "float64" in compiled.notes[-1]


def test_command_writes_an_inexact_bqm_only_on_request(tmp_path, capsys):
    (tmp_path / "m.qst").write_text(PARTITION)
    arguments = ["compile", str(tmp_path / "m.qst"), "-o", str(tmp_path / "m.json")]
    assert execute_command(arguments) == 2
    assert "--allow-inexact" in capsys.readouterr().err
    assert not (tmp_path / "m.json").exists()
    assert execute_command([*arguments, "--allow-inexact"]) == 0
    assert (tmp_path / "m.json").exists()


@pytest.mark.parametrize(("weight", "expected_count"), [(10, 0), (10**4, 4)])
def test_explain_counts_objective_coefficients_below_chip_precision(weight, expected_count):
    model = qdsl.parse(f"binary x[4]  minimize [3, 4, 5, 6] @ x  constraint sum(x) == 1 weight {weight}")
    fit = model.explain("chimera").chip
    assert (fit.below_precision, fit.objective_coefficients, fit.objective_below_precision) == (0, 4, expected_count)
    assert f"{expected_count} of the objective's 4" in str(fit)


def test_explain_and_samplers_accept_a_model_that_compile_refuses():
    model = qdsl.parse(PARTITION)
    assert "float64" in model.explain().notes[0]
    result = model.solve("neal", seed=1, reads=5)
    assert result.objective == int((10**9 + np.array([98, 17, 49, 18, 78, 20])) @ result.values["s"]) ** 2


@pytest.mark.parametrize(
    "text",
    [
        "integer k in 0..10^7  minimize (k - 1234567)^2",
        "binary x[3]  minimize [0.1, 0.2, 0.3] @ x  constraint [1.5, 2.25, 3] @ x >= 3",
        "binary x[30]  minimize random(30) @ x  constraint sum(x) == 4",
        "real v[3] in [-1, 2] bits 6  minimize (random(20, 3) @ v - random(20))^2",
        "binary x[3]  minimize 1e18 * ([3, -5, 4] @ x)  constraint sum(x) == 2",
        "binary x[3]  minimize 1e-9 * ([3, -5, 4] @ x)  constraint sum(x) == 2",
    ],
)
def test_ordinary_models_are_exact(text):
    compiled = qdsl.parse(text, seed=1).compile()
    assert (compiled.exact, compiled.offset, compiled.notes) == (True, 0, [])


@pytest.mark.parametrize(
    "text",
    [
        "real x in [1, 2] bits 4  minimize exp(x) - 4 * x  real y  minimize (y - x)^2",
        "binary x[600]  maximize random(600) @ x  constraint random(600) @ x <= 150",
        "binary x[100]  maximize (range(100)^3 % 99991 / 100) @ x  constraint (range(100)^4 % 99989) @ x <= 25e5",
    ],
)
def test_approximations_compile_but_are_not_exact(text):
    compiled = qdsl.parse(text, seed=1).compile()
    assert not compiled.exact
    assert compiled.notes


@pytest.mark.parametrize(
    "text",
    [
        "binary x[40]  minimize x @ K @ x  constraint sum(x) == 4",
        "binary x[40]  minimize K[0] @ x  constraint sum(x) == 4",
        "choice c[40] in range(3)  minimize K[i, j] * (c[i] == c[j]) for i in range(40) for j in range(i)",
        "permutation p[40]  minimize K[p[t], p[t + 1]] for t in range(39)",
    ],
)
def test_numerically_zero_coefficients_do_not_cause_a_refusal(text):
    points = np.random.default_rng(0).normal(scale=5, size=(40, 2))
    kernel = np.exp(-((points[:, None] - points) ** 2).sum(axis=2))
    assert qdsl.parse(f"param K  {text}", {"K": kernel}).compile().rounding_error < 1e-9


def test_cardinality_constraint_centres_a_square():
    compiled = qdsl.parse(PARTITION + "\nconstraint sum(s) == 0").compile()
    samples = dimod.ExactSolver().sample(compiled.bqm).lowest(rtol=0, atol=0)
    splits = itertools.combinations([98, 17, 49, 18, 78, 20], 3)
    assert compiled.exact
    assert samples.first.energy == compiled.decode(samples).objective == min((2 * sum(s) - 280) ** 2 for s in splits)


def test_costs_of_a_choice_are_centred():
    text = "param c = 1e15 + [7, 2, 5]  choice k[2] in range(3)  minimize c[k[0]] + c[k[1]]  constraint k[0] != k[1]"
    compiled = qdsl.parse(text).compile()
    samples = dimod.ExactSolver().sample(compiled.bqm).lowest(rtol=0, atol=0)
    assert compiled.exact
    assert (len(samples), samples.first.energy + compiled.offset) == (2, 2 * 10**15 + 7)


@pytest.mark.parametrize("method", ["compile", "to_cqm"])
def test_large_constant_is_reported_as_offset(method):
    compiled = getattr(qdsl.parse("binary x[2]  minimize 1e18 + [3, -5] @ x"), method)()
    energy = compiled.bqm if method == "compile" else compiled.cqm.objective
    assert (compiled.exact, compiled.offset, energy.energy({"x[0]": 1, "x[1]": 1})) == (True, 1e18, -2)


@pytest.mark.parametrize("sense", ["<=", ">=", "=="])
@pytest.mark.parametrize("seed", range(8))
def test_constraint_near_multiples_of_a_large_base_is_scaled(sense, seed):
    rng = np.random.default_rng(seed)
    sizes, costs = 10**9 * np.array([1, 1, -1, 2, 1]) + rng.integers(-4, 5, 5), rng.integers(-9, 10, 5)
    bound = int(STATES[rng.integers(32)] @ sizes) + (sense != "==") * int(rng.choice([0, 1, 4 * 10**8]))
    residuals = STATES @ sizes - bound
    feasible = STATES[{"<=": residuals <= 0, ">=": residuals >= 0, "==": residuals == 0}[sense]]
    text = f"binary x[5]  minimize {costs.tolist()} @ x  constraint {sizes.tolist()} @ x {sense} {bound}"
    compiled = qdsl.parse(text).compile()
    assert compiled.exact
    if len(feasible):
        optima = feasible[feasible @ costs == (feasible @ costs).min()]
        assert find_ground_states(compiled) == set(map(tuple, optima.tolist()))


def test_accepted_models_have_only_optimal_ground_states():
    rng, accepted_count = np.random.default_rng(0), 0
    for _ in range(150):
        sizes = [
            int(size) + 10 ** int(power)
            for size, power in zip(rng.integers(0, 50, 5), [rng.integers(10)] * 5, strict=True)
        ]
        costs = (rng.integers(-9, 10, 5) + 10 ** rng.integers(16)).tolist()
        weight, target, count = 10 ** int(rng.integers(8)), sizes[0] + sizes[1] + 3, int(rng.integers(2, 5))
        is_equality = rng.random() < 0.5
        text = f"binary x[5]  minimize {costs} @ x  prefer {sizes} @ x == {target} weight {weight}"
        try:
            compiled = qdsl.parse(f"{text}  constraint sum(x) {'==' if is_equality else '>='} {count}").compile()
        except ModelError:
            continue
        feasible = STATES[STATES.sum(axis=1) == count if is_equality else STATES.sum(axis=1) >= count]
        objectives = {tuple(x.tolist()): int(x @ costs) + weight * (int(x @ sizes) - target) ** 2 for x in feasible}
        assert {objectives.get(state) for state in find_ground_states(compiled)} == {min(objectives.values())}
        accepted_count += 1
    assert 60 < accepted_count < 150
