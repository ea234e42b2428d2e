"""Solves one routing instance with CP-SAT or PyVRP, in a process of its own, and prints its routes as JSON.

python -m benchmarks.routing_peer PEER FAMILY CUSTOMERS SEED SECONDS
"""

import itertools
import json
import sys

import numpy as np

from benchmarks.routing_cases import LATENESS_COST, Params, draw_instance

_WORKER_COUNT = 8
_HORIZON = 100_000

type TypedRoutes = list[tuple[int, list[int]]]
"""Each route with the capacity of its vehicle, which identifies the vehicle's type."""


def solve_with_cp_sat(family: str, params: Params, seconds: float) -> TypedRoutes:
    """Use the multiple circuit constraint, with loads, times and labels propagated along the chosen arcs."""
    from ortools.sat.python import cp_model

    distance, demand = params["distance"].tolist(), params["demand"].tolist()
    model, nodes, customers = cp_model.CpModel(), range(len(demand)), range(1, len(demand))
    capacities, first_indices, counts = (each.tolist() for each in np.unique(params["capacity"], True, False, True))
    arcs = {pair: model.new_bool_var("") for pair in itertools.permutations(nodes, 2)}
    model.add_multiple_circuit([(i, j, literal) for (i, j), literal in arcs.items()])

    def accumulate(increments: list[list[int]], lower: list[int], upper: list[int]) -> list[cp_model.IntVar]:
        totals = [model.new_int_var(lower[i], upper[i], "") for i in nodes]
        for (i, j), literal in arcs.items():
            if j:
                model.add(totals[j] >= (totals[i] if i else 0) + increments[i][j]).only_enforce_if(literal)
        return totals

    loads = accumulate([demand] * len(demand), demand, [max(capacities)] * len(demand))
    cost = sum(distance[i][j] * literal for (i, j), literal in arcs.items())
    # A route's type is chosen at its last customer, where its load is known.
    types = {i: [arcs[i, 0]] if len(counts) == 1 else [model.new_bool_var("") for _ in counts] for i in customers}
    for i in customers:
        model.add(sum(types[i]) == arcs[i, 0])
        for literal, capacity, index in zip(types[i], capacities, first_indices, strict=True):
            model.add(loads[i] <= capacity).only_enforce_if(literal)
            cost += int(params["fixed_cost"][index]) * literal
    for index, count in enumerate(counts):
        model.add(sum(types[i][index] for i in customers) <= count)
    zeros, horizons = [0] * len(demand), [_HORIZON] * len(demand)
    if family in ("time windows", "lateness"):
        travel, due = (params["distance"] + params["service"][:, None]).tolist(), params["due"].tolist()
        times = accumulate(travel, params["ready"].tolist(), due if family == "time windows" else horizons)
        for i in customers:
            delay, return_delay = (model.new_int_var(0, _HORIZON * (family == "lateness"), "") for _ in range(2))
            model.add(delay >= times[i] - due[i])
            model.add(return_delay >= times[i] + travel[i][0] - due[0]).only_enforce_if(arcs[i, 0])
            cost += LATENESS_COST * (delay + return_delay)
    if family == "longest route":
        lengths, cost = accumulate(distance, zeros, horizons), model.new_int_var(0, _HORIZON, "")
        for i in customers:
            model.add(cost >= lengths[i] + distance[i][0]).only_enforce_if(arcs[i, 0])
    if family == "pickup and delivery":
        labels = [model.new_int_var(0, len(demand), "") for _ in nodes]
        for (i, j), literal in arcs.items():
            if j:
                model.add(labels[j] == (labels[i] if i else j)).only_enforce_if(literal)
        for i, j in zip(params["pickup"], params["delivery"], strict=True):
            model.add(labels[i] == labels[j])
            model.add(loads[i] < loads[j])  # every demand is positive, so the load increases along a route
    model.minimize(cost)
    solver = cp_model.CpSolver()
    solver.parameters.max_time_in_seconds, solver.parameters.num_workers = seconds, _WORKER_COUNT
    if solver.solve(model) not in (cp_model.OPTIMAL, cp_model.FEASIBLE):
        return []
    successors = {i: j for (i, j), literal in arcs.items() if i and solver.value(literal)}
    routes = [[j] for j in customers if solver.value(arcs[0, j])]
    for route in routes:
        while successors[route[-1]]:
            route.append(successors[route[-1]])
    return [(capacities[[solver.value(each) for each in types[route[-1]]].index(1)], route) for route in routes]


def solve_with_pyvrp(family: str, params: Params, seconds: float) -> TypedRoutes:
    import pyvrp
    from pyvrp.stop import MaxRuntime

    demand, ready, due, service = (params[name].tolist() for name in ("demand", "ready", "due", "service"))
    has_windows, customers, clients = family == "time windows", range(1, len(demand)), []
    for i in customers:
        window = {"tw_early": ready[i], "tw_late": due[i], "service_duration": service[i]} if has_windows else {}
        clients.append(pyvrp.Client(i, delivery=[demand[i]], **window))
    capacities, first_indices, counts = (each.tolist() for each in np.unique(params["capacity"], True, False, True))
    shift = {"tw_late": due[0]} if has_windows else {}
    types = [
        pyvrp.VehicleType(count, [capacity], fixed_cost=int(params["fixed_cost"][index]), **shift)
        for capacity, index, count in zip(capacities, first_indices, counts, strict=True)
    ]
    matrices, locations = [params["distance"]], [pyvrp.Location(0, 0) for _ in demand]
    data = pyvrp.ProblemData(locations, clients, [pyvrp.Depot(0)], types, matrices, matrices)
    best = pyvrp.solve(data, MaxRuntime(seconds), collect_stats=False).best
    return [
        (capacities[route.vehicle_type()], [visit.idx + 1 for visit in route if visit.is_client()])
        for route in best.routes()
    ]


def main() -> None:
    peer, family, customer_count, seed, seconds = sys.argv[1:]
    params = draw_instance(family, int(customer_count), int(seed))
    typed_routes = {"CP-SAT": solve_with_cp_sat, "PyVRP": solve_with_pyvrp}[peer](family, params, float(seconds))
    routes: list[list[int]] = [[] for _ in params["capacity"]]
    for capacity, route in typed_routes:
        routes[next(k for k, each in enumerate(params["capacity"]) if each == capacity and not routes[k])] = route
    print(json.dumps(routes))


if __name__ == "__main__":
    main()
