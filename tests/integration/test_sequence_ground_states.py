"""The ground states of generated programs with partitions and recurrences are their optima."""

import itertools

import dimod
import numpy as np
import pytest
from support.ground_states import MAX_BITS, find_ground_states, sample_ground_states
from support.partitions import list_partitions

import qdsl


def check_ground_states(model, name, feasible_costs):
    """Check the BQM of `model` against the pairs of a feasible value of `name` and its cost."""
    compiled, min_cost = model.compile(), min(cost for _, cost in feasible_costs)
    bqm, optima = compiled.bqm, {repr(value) for value, cost in feasible_costs if cost == min_cost}
    is_complete = bqm.num_variables <= MAX_BITS
    min_energy, states = find_ground_states(bqm) if is_complete else sample_ground_states(bqm)
    samples = (dimod.SampleSet.from_samples((state[None], bqm.variables), "BINARY", 0) for state in states)
    reached = {repr(compiled.decode(sample).to_dict()["values"][name]) for sample in samples}
    assert min_energy == pytest.approx(min_cost)
    assert reached == optima if is_complete else reached <= optima


@pytest.mark.parametrize("seed", range(12))
def test_routes(seed):
    rng, (list_count, item_count) = np.random.default_rng(seed), [(2, 2), (1, 3), (3, 2)][seed % 3]
    distance, demand = rng.integers(-5, 10, (item_count + 1,) * 2), rng.integers(1, 3, item_count + 1)
    capacity = demand[1:].sum() - (list_count > 1) * rng.integers(2)
    text = f"""param d  param demand  partition route[{list_count}] of 1..{item_count}
        minimize d[concat(0, items), concat(items, 0)] for items in route
        constraint sum(demand[items]) <= {capacity} for items in route"""
    feasible_costs = [
        (lists, sum(distance[[0, *items], [*items, 0]].sum() for items in lists))
        for lists in list_partitions(range(1, item_count + 1), list_count)
        if all(demand[items].sum() <= capacity for items in lists)
    ]
    check_ground_states(qdsl.parse(text, params={"d": distance, "demand": demand}), "route", feasible_costs)


@pytest.mark.parametrize("seed", range(12))
def test_inventories(seed):
    rng, loses_sales = np.random.default_rng(seed), seed % 2
    demand, price = rng.integers(0, 3, 4), rng.integers(-3, 5, 4)
    balance = "2 * x[t] - demand[t] + (stock[t - 1] if t else 0)"
    text = f"""param demand  param price  binary x[4]
        let stock[t in range(4)] = {f"max({balance}, 0)" if loses_sales else balance}
        minimize price @ x + sum(stock)  constraint stock >= 0"""
    feasible_costs = []
    for orders in itertools.product([0, 1], repeat=4):
        stocks = [0]
        for change in 2 * np.array(orders) - demand:
            stocks.append(max(stocks[-1] + change, 0) if loses_sales else stocks[-1] + change)
        if min(stocks) >= 0:
            feasible_costs.append((list(orders), price @ orders + sum(stocks)))
    check_ground_states(qdsl.parse(text, params={"demand": demand, "price": price}), "x", feasible_costs)
