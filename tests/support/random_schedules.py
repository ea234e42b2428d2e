"""Random small scheduling programs, each with its cost and feasibility at every point, computed without qdsl."""

import numpy as np


class RandomSchedule:
    """`begin` and `mode` have a row for each point of the domain, and `costs` is infinite where one is infeasible."""

    def __init__(self, seed, task_count=4, horizon=7):
        self.random = random = np.random.default_rng(seed)
        self.count, self.lower = task_count, random.integers(0, 2, task_count) * random.integers(0, 3)
        grid = np.indices([horizon] * task_count + [2, 2]).reshape(task_count + 2, -1).T
        self.begin, self.mode = grid[:, :task_count] + self.lower, grid[:, task_count:]
        self.lines = [f"integer begin[{task_count}] in {self.lower.tolist()}..{(self.lower + horizon - 1).tolist()}"]
        self.lines.append("binary mode[2]")
        self.is_feasible = np.ones(len(grid), bool)
        self.duration = self._declare_array(
            "duration", random.choice([0, 1, 1, 2, 2, 3, 1.5][: 6 + seed % 2], task_count)
        )
        self.finish = self.begin + self.duration
        self.lines.append("let finish = begin + duration")
        for index in range(random.integers(1, 3)):
            self._add_resource(index)
        for _ in range(random.integers(0, 3)):
            self._add_side_constraint()
        self.costs = np.where(self.is_feasible, self._add_objective(), np.inf)
        self.text = "\n".join(self.lines)

    def _declare_array(self, name, base):
        """Declare `base`, sometimes changed by a mode, and return its value at each point."""
        change = self.random.integers(-1, 2, self.count) * (self.random.random() < 0.3)
        self.lines.append(f"let {name} = {base.tolist()}" + f" + {change.tolist()} * mode[0]" * bool(change.any()))
        return base + change * self.mode[:, :1]

    def _require(self, text, holds):
        self.lines.append(f"constraint {text}")
        self.is_feasible &= holds

    def _add_resource(self, index):
        random, demand, capacity, is_present = self.random, np.ones(1), 1, True
        shift = random.integers(0, 2, self.count) * (random.random() < 0.2)
        text = f"no_overlap(begin + {shift.tolist()}, duration"
        if random.random() < 0.5:
            demand, capacity = self._declare_array(f"demand{index}", random.integers(0, 4, self.count)), 3
            text = f"cumulative(begin + {shift.tolist()}, duration, demand{index}, {capacity}"
        if random.random() < 0.4:
            choices = random.integers(0, 4, self.count)
            text += f", present=[{', '.join(('mode[1]', 'not mode[1]', '1', '0')[k] for k in choices)}]"
            mode = self.mode[:, 1]
            is_present = np.column_stack([mode, 1 - mode, 1 + 0 * mode, 0 * mode])[:, choices] > 0
        times = np.arange(0, self.finish.max() + 2, 0.5)[:, None, None]
        is_running = (self.begin + shift <= times) & (times < self.finish + shift) & is_present
        holds = ((is_running * demand).sum(axis=2) <= capacity).all(axis=0)
        if random.random() < 0.1:
            return self._require(f"mode[0] or {text})", holds | (self.mode[:, 0] > 0))
        return self._require(f"{text})", holds)

    def _add_side_constraint(self):
        random, begin, finish = self.random, self.begin, self.finish
        (a, b), lag = random.permutation(self.count)[:2], random.integers(-1, 3)
        options = [
            (f"finish[{a}] <= begin[{b}]", finish[:, a] <= begin[:, b]),
            (f"begin[{a}] + {lag} <= begin[{b}]", begin[:, a] + lag <= begin[:, b]),
            (f"begin[{a}] + {lag} == begin[{b}]", begin[:, a] + lag == begin[:, b]),
            (f"0 <= begin[{b}] - finish[{a}] <= 1", np.abs(begin[:, b] - finish[:, a] - 0.5) <= 0.5),
            (f"finish[{a}] <= {4 + lag}", finish[:, a] <= 4 + lag),
            (f"begin[{a}] + begin[{b}] >= {5 + lag}", begin[:, a] + begin[:, b] >= 5 + lag),
            (f"begin[{a}] != {1 + lag}", begin[:, a] != 1 + lag),
            (
                f"max(finish[{a}], finish[{b}]) <= begin[0] + 3",
                np.maximum(finish[:, a], finish[:, b]) <= begin[:, 0] + 3,
            ),
        ]
        self._require(*options[random.integers(len(options))])

    def _add_objective(self):
        weight, due, finish = (
            self.random.integers(1, 4, self.count),
            self.random.integers(1, 7, self.count),
            self.finish,
        )
        options = [
            ("max(finish)", finish.max(axis=1)),
            ("max(finish - due)", (finish - due).max(axis=1)),
            ("cost @ finish - 3 * mode[1]", finish @ weight - 3 * self.mode[:, 1]),
            ("cost @ max(finish - due, 0)", np.maximum(finish - due, 0) @ weight),
            ("cost @ abs(finish - due)", np.abs(finish - due) @ weight),
            ("sum((finish - due)^2)", ((finish - due) ** 2).sum(axis=1)),
            ("max(finish) - min(begin)", finish.max(axis=1) - self.begin.min(axis=1)),
            ("cost @ (finish > due)", (finish > due) @ weight),
        ]
        text, costs = options[self.random.integers(len(options))]
        self.lines += [f"let cost = {weight.tolist()}", f"let due = {due.tolist()}", f"minimize {text}"]
        return costs
