"""Routing programs in many spellings, each with the forms that its statements should be lowered to."""

import numpy as np

import qdsl

HEADER = """
param d
param xy
param q
param ready
param due
param service
param pickup
param delivery
param m
param rate
param depot
param capacity
let n = len(q) - 1
partition r[m] of 1..n
let path(k) = concat(0, r[k], 0)
let length(k) = sum(d[path(k)[:-1], path(k)[1:]])
let position(v, k) = sum(t * (r[k][t] == v) for t in range(len(r[k])))
"""
DISTANCE = "minimize length(k) for k in range(m)\n"
LOAD = "constraint sum(q[r[k]]) <= capacity for k in range(m)\n"
BEGIN = """let b[k in range(m), t in range(len(path(k)))] = 0 if t == 0 else
    max(ready[path(k)[t]], b[k, t - 1] + service[path(k)[t - 1]] + d[path(k)[t - 1], path(k)[t]])
"""
ARCS, LIMIT, WINDOWS, ROUTE, SHARED = "arc costs", "load", "time windows", "route program", "shared program"

PROGRAMS = {
    "slices": (DISTANCE + LOAD, {ARCS, LIMIT}),
    "nested loops": (
        "minimize d[path(k)[t], path(k)[t + 1]] for k in range(m) for t in range(len(r[k]) + 1)\n"
        "constraint capacity >= sum(q[i] for i in r[k]) for k in range(m)",
        {ARCS, LIMIT},
    ),
    "one generator": (
        "minimize sum(d[path(k)[t - 1], path(k)[t]] for k in range(m) for t in 1..len(r[k]) + 1)\n"
        "constraint max(sum(q[path(k)]) for k in range(m)) <= capacity",
        {ARCS, LIMIT},
    ),
    "separate ends": (
        "minimize (d[0, r[k][0]] + sum(d[r[k][t], r[k][t + 1]] for t in range(len(r[k]) - 1)) + d[r[k][-1], 0]\n"
        "    if len(r[k]) > 0 else 0) for k in range(m)",
        {ARCS},
    ),
    "open routes": ("minimize sum(d[r[k][:-1], r[k][1:]]) for k in range(m)\n" + LOAD, {ARCS, LIMIT}),
    "coordinates": (
        "let gap(a, c) = sqrt(sum((xy[a] - xy[c])^2))\n"
        "minimize gap(path(k)[t], path(k)[t + 1]) for k in range(m) for t in range(len(path(k)) - 1)",
        {ARCS},
    ),
    "mixed fleet": (
        "maximize -rate[k] * length(k) - 20 * rate[k] * (len(r[k]) > 0) for k in range(m)\n"
        "constraint sum(q[r[k]]) <= capacity * rate[k] / 2 for k in range(m)\n"
        "constraint 1 <= len(r[k]) <= n - 2 for k in range(m)",
        {ARCS, LIMIT},
    ),
    "depots": (
        "let tour(k) = concat(depot[k], r[k], depot[k])\n"
        "minimize sum(d[tour(k)[:-1], tour(k)[1:]]) for k in range(m)\n" + LOAD,
        {ARCS, LIMIT},
    ),
    "one statement per route": (
        "minimize length(0) + 2 * length(1)\nconstraint sum(q[r[0]]) <= 9\nconstraint len(r[2]) == 1",
        {ARCS, LIMIT},
    ),
    "route length": (DISTANCE + "constraint length(k) <= 130 + 9 * rate[k] for k in range(m)", {ARCS, LIMIT}),
    "forbidden arcs": (
        "let e = [[inf if (i + 2 * j) % 5 == 1 else d[i, j] for j in 0..n] for i in 0..n]\n"
        "minimize sum(e[path(k)[:-1], path(k)[1:]]) for k in range(m)",
        {ARCS},
    ),
    "time windows": (
        BEGIN + DISTANCE + LOAD + "constraint b[k] <= due[path(k)] for k in range(m)",
        {ARCS, LIMIT, WINDOWS},
    ),
    "arrival times": (
        "let a[k in range(m), t in range(len(path(k)))] = 0 if t == 0 else\n"
        "    max(a[k, t - 1], ready[path(k)[t - 1]]) + service[path(k)[t - 1]] + d[path(k)[t - 1], path(k)[t]]\n"
        + DISTANCE
        + "constraint a[k, t] <= due[path(k)[t]] for k in range(m) for t in range(len(path(k)))",
        {ARCS, WINDOWS},
    ),
    "departure times": (
        "let f[k in range(m), t in range(len(r[k]))] = service[r[k][t]] +\n"
        "    max(ready[r[k][t]], d[0, r[k][t]] if t == 0 else f[k, t - 1] + d[r[k][t - 1], r[k][t]])\n"
        + DISTANCE
        + "constraint f[k] - service[r[k]] <= due[r[k]] for k in range(m)\n"
        "constraint len(r[k]) == 0 or f[k][-1] + d[r[k][-1], 0] <= 330 for k in range(m)",
        {ARCS, WINDOWS},
    ),
    "lateness": (
        BEGIN + DISTANCE + "minimize 3 * sum(max(b[k] - due[path(k)] + 60, 0)) for k in range(m)",
        {ARCS, ROUTE},
    ),
    "soft windows": (BEGIN + DISTANCE + "prefer b[k] <= due[path(k)] / 2 weight 0.5 for k in range(m)", {ARCS, ROUTE}),
    "latency without a path": (
        "let a[k in range(m), t in range(len(r[k]))] = d[0, r[k][0]] if t == 0 else\n"
        "    a[k, t - 1] + d[r[k][t - 1], r[k][t]]\n"
        "minimize sum(a[k]) for k in range(m)",
        {ROUTE},
    ),
    "latency": (BEGIN + "minimize sum(b[k][:-1]) for k in range(m)", {ROUTE}),
    "longest route": ("minimize max(length(k) for k in range(m))\n" + LOAD, {SHARED, LIMIT}),
    "pickup and delivery": (
        DISTANCE + LOAD + "constraint (pickup[i] in r[k]) == (delivery[i] in r[k])\n"
        "    for i in range(len(pickup)) for k in range(m)\n"
        "constraint position(pickup[i], k) <= position(delivery[i], k) for i in range(len(pickup)) for k in range(m)",
        {ARCS, LIMIT, ROUTE},
    ),
    "same vehicle": (
        "let vehicle(v) = sum(k * (v in r[k]) for k in range(m))\n"
        + DISTANCE
        + "constraint vehicle(1) == vehicle(2)\nconstraint vehicle(3) != vehicle(4)\nconstraint 5 not in r[0]",
        {ARCS, ROUTE, SHARED},
    ),
    "balance": (
        DISTANCE + "minimize (sum(q[r[k]]) - 8)^2 for k in range(m)\n"
        "constraint sum(len(r[k]) > 0 for k in range(m)) >= 2",
        {ARCS, ROUTE, SHARED},
    ),
    "position weights": (
        "minimize (t + 1) * d[path(k)[t], path(k)[t + 1]] for k in range(m) for t in range(len(r[k]) + 1)",
        {ROUTE},
    ),
    "pairs in a route": (
        DISTANCE + "minimize d[i, j] / 8 for k in range(m) for i in r[k] for j in r[k]",
        {ARCS, ROUTE},
    ),
    "conditions on stops and arcs": (
        "minimize sum(length(k) for k in range(m)) / 10\n"
        "constraint q[i] <= 2 * rate[k] for k in range(m) for i in r[k]\n"
        "constraint abs(q[r[k][1:]] - q[r[k][:-1]]) <= 3 for k in range(m)",
        {ARCS, LIMIT},
    ),
    "extremes": (
        "minimize logsumexp([length(k) / 20 for k in range(m)])\nconstraint argmax([len(s) for s in r]) == 1",
        {SHARED},
    ),
    "cycles": (
        "minimize d[r[k][t], r[k][(t + 1) % len(r[k])]] for k in range(m) for t in range(len(r[k]))\n" + LOAD,
        {ROUTE, LIMIT},
    ),
    "vehicle types": (
        "choice size[m] in [5, 9, 30]\n"
        + DISTANCE
        + "minimize 4 * sum(size)\nconstraint sum(q[r[k]]) <= size[k] for k in range(m)",
        {ARCS, ROUTE, SHARED},
    ),
}


def draw_params(item_count, route_count, seed):
    """Return asymmetric integer data, with wide time windows and room for every item."""
    random = np.random.default_rng(seed)
    xy = random.integers(0, 40, (item_count + 1, 2))
    d = np.abs(xy[:, None] - xy).sum(axis=2) + random.integers(0, 6, (item_count + 1, item_count + 1))
    np.fill_diagonal(d, 0)
    q, ready = random.integers(1, 7, item_count + 1), random.integers(0, 150, item_count + 1)
    q[0] = ready[0] = 0
    due = ready + random.integers(80, 150, item_count + 1)
    due[0] = 400
    pairs = random.permutation(item_count)[: item_count // 2 * 2].reshape(2, -1) + 1
    return {
        "d": d,
        "xy": xy,
        "q": q,
        "ready": ready,
        "due": due,
        "service": random.integers(1, 10, item_count + 1) * (q > 0),
        "pickup": pairs[0],
        "delivery": pairs[1],
        "m": route_count,
        "rate": 1 + np.arange(route_count) % 3,
        "depot": np.arange(route_count) % 2,
        "capacity": max(12, int(1.5 * q.sum() / route_count)),
    }


def make_model(name, item_count, route_count, seed=0):
    return qdsl.parse(HEADER + PROGRAMS[name][0], draw_params(item_count, route_count, seed))
