"""The registry's first derivatives, and the formulas that SymPy derives from them."""

import itertools

import numpy as np
import pytest
from support.graphs import compute_finite_differences, make_free_real

from qdsl.autodiff import partials, symbolic
from qdsl.model.build import apply
from qdsl.model.evaluator import Evaluator
from qdsl.model.primitives import PRIMITIVES

POINTS = {"log1mexp": [-0.7], "log_beta_cdf": [2.5, 1.7, 0.3], "log_beta_sf": [0.6, 4.0, 0.3]}
POINTS |= {"polygamma": [1, 0.8], "stirling_error": [0, 1.3]}


def evaluate_derivative(name, point, slots):
    reads = [make_free_real(f"a{slot}") for slot in range(len(point))]
    evaluator = Evaluator({f"a{slot}": np.array(value) for slot, value in enumerate(point)})
    node = apply(name, *reads)
    value = partials.Partials(node, evaluator).evaluate(*slots) if slots else evaluator.evaluate_node(node)
    return 0.0 if value is None else float(value)


@pytest.mark.parametrize("name", [name for name, primitive in PRIMITIVES.items() if primitive.derivatives])
def test_each_order_is_the_derivative_of_the_previous(name):
    first_derivatives = PRIMITIVES[name].derivatives
    point = np.array(POINTS.get(name, [0.7, 1.6, 0.4][: len(first_derivatives)]), float)
    varying = [slot for slot, derivative in enumerate(first_derivatives) if derivative != "0"]
    for order in (1, 2, 3):
        for *previous_slots, last_slot in itertools.combinations_with_replacement(varying, order):

            def evaluate_lower_order(displacement, previous_slots=previous_slots, last_slot=last_slot):
                return evaluate_derivative(name, point + displacement * np.eye(len(point))[last_slot], previous_slots)

            expected = compute_finite_differences(evaluate_lower_order, np.zeros(1))[0]
            assert evaluate_derivative(name, point, [*previous_slots, last_slot]) == pytest.approx(
                expected, rel=1e-6, abs=1e-6
            )


def test_stored_formulas_are_those_that_sympy_derives():
    """If not, run `python -m qdsl.autodiff.symbolic`."""

    def canonicalize(formula):
        if not isinstance(formula, tuple):
            return repr(formula)
        arguments = [canonicalize(argument) for argument in formula[1:]]
        return f"{formula[0]}{sorted(arguments) if formula[0] in ('add', 'weighted') else arguments}"

    stored = {name: canonicalize(formula) for name, formula in partials._load_formulas().items()}
    assert stored == {name: canonicalize(formula) for name, formula in symbolic.derive_low_order_formulas().items()}
