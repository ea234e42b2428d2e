"""Random vehicle routing instances, their qdsl programs, and an independent evaluation of routes."""

import itertools
import math
from typing import Any

import numpy as np

type Params = dict[str, Any]

LATENESS_COST = 2
_HEADER = """
param distance
param demand
param capacity
param fixed_cost
param ready
param due
param service
param pickup
param delivery
let vehicles = len(capacity)
partition route[vehicles] of 1..len(demand)-1
let path(k) = concat(0, route[k], 0)
let length(k) = sum(distance[path(k)[:-1], path(k)[1:]])
constraint sum(demand[route[k]]) <= capacity[k] for k in range(vehicles)
"""
_DISTANCE = "minimize length(k) + fixed_cost[k] * (len(route[k]) > 0) for k in range(vehicles)\n"
_BEGIN = """let begin[k in range(vehicles), t in range(len(path(k)))] = 0 if t == 0 else
    max(ready[path(k)[t]], begin[k, t - 1] + service[path(k)[t - 1]] + distance[path(k)[t - 1], path(k)[t]])
"""
_PAIRS = """let position(v, k) = sum(t * (route[k][t] == v) for t in range(len(route[k])))
constraint (pickup[i] in route[k]) == (delivery[i] in route[k]) for i in range(len(pickup)) for k in range(vehicles)
constraint position(pickup[i], k) <= position(delivery[i], k) for i in range(len(pickup)) for k in range(vehicles)
"""
_LATENESS = f"minimize {LATENESS_COST} * sum(max(begin[k] - due[path(k)], 0)) for k in range(vehicles)"
PROGRAMS = {
    "capacities": _HEADER + _DISTANCE,
    "time windows": _HEADER + _DISTANCE + _BEGIN + "constraint begin[k] <= due[path(k)] for k in range(vehicles)",
    "mixed fleet": _HEADER + _DISTANCE,
    "pickup and delivery": _HEADER + _DISTANCE + _PAIRS,
    "lateness": _HEADER + _DISTANCE + _BEGIN + _LATENESS,
    "longest route": _HEADER + "minimize max(length(k) for k in range(vehicles))",
}


def draw_instance(family: str, customer_count: int, seed: int) -> Params:
    """Return integer data for an even `customer_count`, in a square with the depot at its centre."""
    random, n = np.random.default_rng([seed, customer_count]), customer_count
    points = np.vstack([[500, 500], random.integers(0, 1000, (n, 2))])
    distance = np.rint(np.linalg.norm(points[:, None] - points, axis=2)).astype(int)
    demand, service = np.append(0, random.integers(1, 20, n)), np.append(0, np.full(n, 90))
    ready = np.append(0, random.integers(0, 3000, n))
    due = np.append(5500, np.maximum(ready, distance[0])[1:] + random.integers(200, 900, n))
    pickup, delivery = 1 + random.permutation(n).reshape(2, -1)
    vehicle_count = math.ceil(demand.sum() / 100) + (n // 10 if family == "time windows" else 2)
    capacity, fixed_cost = np.full(vehicle_count, 100), np.zeros(vehicle_count, int)
    if family == "mixed fleet":
        types = np.arange(vehicle_count + 3) % 3
        capacity, fixed_cost = np.array([50, 100, 170])[types], np.array([100, 450, 1100])[types]
    return {
        "distance": distance,
        "demand": demand,
        "capacity": capacity,
        "fixed_cost": fixed_cost,
        "ready": ready,
        "due": due,
        "service": service,
        "pickup": pickup,
        "delivery": delivery,
    }


def evaluate_routes(family: str, params: Params, routes: list[list[int]]) -> float:
    """Return the cost of `routes`, one for each vehicle, or infinity if they are infeasible."""
    if sorted(itertools.chain(*routes)) != list(range(1, len(params["demand"]))):
        return math.inf
    lengths, lateness, fixed_cost, positions = [], 0, 0, {}
    for vehicle, route in enumerate(routes):
        if params["demand"][route].sum() > params["capacity"][vehicle]:
            return math.inf
        time = length = 0
        for position, (source, target) in enumerate(itertools.pairwise([0, *route, 0])):
            length += params["distance"][source, target]
            time = max(params["ready"][target], time + params["service"][source] + params["distance"][source, target])
            lateness += max(time - params["due"][target], 0)
            positions[target] = vehicle, position
        lengths.append(length)
        fixed_cost += params["fixed_cost"][vehicle] * bool(route)
    pairs = [(positions[a], positions[b]) for a, b in zip(params["pickup"], params["delivery"], strict=True)]
    if family == "pickup and delivery" and not all(a[0] == b[0] and a < b for a, b in pairs):
        return math.inf
    if family == "time windows" and lateness:
        return math.inf
    if family == "longest route":
        return float(max(lengths))
    return float(sum(lengths) + fixed_cost + LATENESS_COST * lateness * (family == "lateness"))
