"""Four models, each written for qdsl, NumPy, dimod and PyQUBO."""

from collections.abc import Iterable, Iterator
from itertools import combinations
from typing import Any

import dimod
import numpy as np

from benchmarks.harness import EXAMPLES

Data = dict[str, Any]
BQM = dimod.BinaryQuadraticModel


class Case:
    source: str
    size: int
    growth: int
    """The pairs grow as this power of the size."""

    def make_data(self, size: int, rng: np.random.Generator) -> Data:
        raise NotImplementedError

    def build_with_qdsl(self, data: Data) -> BQM:
        import qdsl

        return qdsl.parse(self.source, params=data).compile().bqm


def _from_unsorted(linear: np.ndarray, parts: list[tuple[np.ndarray, np.ndarray, Any]], offset: float) -> BQM:
    first, second, biases = (
        np.concatenate(side, axis=None) for side in zip(*(np.broadcast_arrays(*p) for p in parts), strict=True)
    )
    first, second = np.minimum(first, second), np.maximum(first, second)
    order = np.argsort(first * len(linear) + second)
    return BQM.from_numpy_vectors(linear, (first[order], second[order], biases[order]), offset, "BINARY")


def _from_symmetric(linear: np.ndarray, matrix: np.ndarray, offset: float) -> BQM:
    """Return the BQM of x' `matrix` x + `linear`' x + `offset`."""
    linear = linear + matrix.diagonal()
    np.fill_diagonal(matrix, 0)
    return BQM(linear, matrix, offset, "BINARY")


def _from_pairs(linear: Iterable[float], pairs: Iterable[tuple[int, int, float]], offset: float) -> BQM:
    bqm = BQM(dict(enumerate(linear)), {}, offset, "BINARY")
    for first, second, bias in pairs:
        bqm.add_quadratic(first, second, bias)
    return bqm


def _pair_within_rows(lines: np.ndarray, bias: float) -> tuple[np.ndarray, np.ndarray, float]:
    left, right = np.triu_indices(lines.shape[-1], 1)
    return lines[..., left], lines[..., right], bias


def _make_pyqubo_bits(count: int) -> list[Any]:
    from pyqubo import Binary

    return [Binary(f"x{number}") for number in range(count)]


class Tour(Case):
    source = """
        param D
        let n = len(D)
        permutation city[n]
        minimize D[city[t], city[(t + 1) % n]] for t in range(n)
    """
    size, growth = 100, 3

    def make_data(self, size: int, rng: np.random.Generator) -> Data:
        points = rng.random((size, 2))
        return {"D": np.linalg.norm(points[:, None] - points, axis=2)}

    def build_with_numpy(self, data: Data) -> BQM:
        n, weight = len(data["D"]), data["D"].max()
        board, (a, b) = np.arange(n * n).reshape(n, n), np.nonzero(data["D"])
        edges = (board[:, a], np.roll(board, -1, axis=0)[:, b], data["D"][a, b])
        lines = _pair_within_rows(np.vstack([board, board.T]), 2 * weight)
        return _from_unsorted(np.full(n * n, -2 * weight), [edges, lines], 2 * n * weight)

    def _iterate_edges(self, distances: list[list[float]]) -> Iterator[tuple[int, int, float]]:
        n = len(distances)
        for t in range(n):
            for a, row in enumerate(distances):
                for b, distance in enumerate(row):
                    if a != b:
                        yield t * n + a, (t + 1) % n * n + b, distance

    def build_with_dimod(self, data: Data) -> BQM:
        n, weight = len(data["D"]), float(data["D"].max())
        bqm = _from_pairs([-2 * weight] * n * n, self._iterate_edges(data["D"].tolist()), 2 * n * weight)
        for line in _list_rows_and_columns(n):
            for first, second in combinations(line, 2):
                bqm.add_quadratic(first, second, 2 * weight)
        return bqm

    def build_with_pyqubo(self, data: Data) -> BQM:
        n, weight = len(data["D"]), float(data["D"].max())
        x = _make_pyqubo_bits(n * n)
        length = sum(distance * x[a] * x[b] for a, b, distance in self._iterate_edges(data["D"].tolist()))
        penalties = sum((sum(x[k] for k in line) - 1) ** 2 for line in _list_rows_and_columns(n))
        return (length + weight * penalties).compile().to_bqm()


def _list_rows_and_columns(n: int) -> list[list[int]]:
    board = np.arange(n * n).reshape(n, n)
    return np.vstack([board, board.T]).tolist()


def _list_diagonals(n: int) -> list[np.ndarray]:
    board = np.arange(n * n).reshape(n, n)
    return [side.diagonal(k) for side in (board, board[:, ::-1]) for k in range(2 - n, n - 1)]


class Queens(Case):
    source = (EXAMPLES / "queens.qst").read_text(encoding="utf-8")
    size, growth = 100, 3

    def make_data(self, size: int, rng: np.random.Generator) -> Data:
        return {"n": size}

    def build_with_numpy(self, data: Data) -> BQM:
        n = data["n"]
        parts = [
            _pair_within_rows(np.array(_list_rows_and_columns(n)), 2.0),
            *(_pair_within_rows(d, 1.0) for d in _list_diagonals(n)),
        ]
        return _from_unsorted(np.full(n * n, -2.0), parts, 0)

    def build_with_dimod(self, data: Data) -> BQM:
        n = data["n"]
        lines = [(line, 2.0) for line in _list_rows_and_columns(n)] + [
            (line.tolist(), 1.0) for line in _list_diagonals(n)
        ]
        return _from_pairs([-2.0] * n * n, ((a, b, w) for line, w in lines for a, b in combinations(line, 2)), 0)

    def build_with_pyqubo(self, data: Data) -> BQM:
        n = data["n"]
        q = _make_pyqubo_bits(n * n)
        one_hots = sum((sum(q[k] for k in line) - 1) ** 2 for line in _list_rows_and_columns(n))
        counts = [sum(q[k] for k in line) for line in _list_diagonals(n)]
        return (one_hots + sum(0.5 * count * (count - 1) for count in counts) - 2 * n).compile().to_bqm()


class LeastSquares(Case):
    source = """
        param A
        param y
        real x[len(A.T)] powers -7..0
        minimize (A @ x - y)^2
    """
    size, growth = 200, 2
    _bit_values = 2.0 ** np.arange(-7, 1)

    def make_data(self, size: int, rng: np.random.Generator) -> Data:
        return {"A": rng.normal(size=(2 * size, size)), "y": rng.normal(size=2 * size)}

    def _compute_quadratic_form(self, data: Data) -> tuple[np.ndarray, np.ndarray, float]:
        matrix, y = data["A"], data["y"]
        return (
            np.kron(-2 * y @ matrix, self._bit_values),
            np.kron(matrix.T @ matrix, np.outer(self._bit_values, self._bit_values)),
            y @ y,
        )

    def build_with_numpy(self, data: Data) -> BQM:
        return _from_symmetric(*self._compute_quadratic_form(data))

    def build_with_dimod(self, data: Data) -> BQM:
        linear, matrix, offset = self._compute_quadratic_form(data)
        rows = (2 * matrix).tolist()
        pairs = ((a, b, rows[a][b]) for a, b in combinations(range(len(rows)), 2))
        return _from_pairs(linear + matrix.diagonal(), pairs, offset)

    def build_with_pyqubo(self, data: Data) -> BQM:
        matrix, y = data["A"], data["y"]
        gram, linear, bits = (
            (matrix.T @ matrix).tolist(),
            (-2 * y @ matrix).tolist(),
            _make_pyqubo_bits(8 * matrix.shape[1]),
        )
        x = [
            sum(float(w) * bit for w, bit in zip(self._bit_values, bits[k : k + 8], strict=True))
            for k in range(0, len(bits), 8)
        ]
        squares = sum((2 - (a == b)) * gram[a][b] * x[a] * x[b] for a in range(len(x)) for b in range(a, len(x)))
        return (squares + sum(p * value for p, value in zip(linear, x, strict=True)) + float(y @ y)).compile().to_bqm()


class Knapsack(Case):
    source = """
        param profit
        param size
        param capacity
        binary take[len(profit)]
        maximize profit @ take
        constraint size @ take <= capacity
    """
    size, growth = 1500, 2

    def make_data(self, size: int, rng: np.random.Generator) -> Data:
        sizes = rng.integers(1, 100, (5, size))
        return {"profit": rng.integers(1, 100, size), "size": sizes, "capacity": sizes.sum(axis=1) // 2}

    def _build_rows(self, data: Data) -> tuple[np.ndarray, np.ndarray, float]:
        """Return the rows with their slack columns, the costs of all the bits, and the penalty weight."""
        slack = []
        for row, capacity in enumerate(data["capacity"].tolist()):
            powers = [1 << power for power in range(capacity.bit_length() - 1)]
            slack.append(np.outer(np.arange(5) == row, [*powers, capacity - sum(powers)]))
        rows = np.hstack([data["size"], *slack]).astype(float)
        return rows, np.pad(-1.0 * data["profit"], (0, rows.shape[1] - len(data["profit"]))), data["profit"].max() + 1.0

    def build_with_numpy(self, data: Data) -> BQM:
        (rows, costs, weight), capacity = self._build_rows(data), data["capacity"]
        return _from_symmetric(
            costs - 2 * weight * capacity @ rows, weight * rows.T @ rows, weight * capacity @ capacity
        )

    def build_with_dimod(self, data: Data) -> BQM:
        rows, costs, weight = self._build_rows(data)
        bqm = _from_pairs(costs, (), 0)
        for row, capacity in zip(rows.tolist(), data["capacity"].tolist(), strict=True):
            bqm.add_linear_equality_constraint([(k, a) for k, a in enumerate(row) if a], weight, -capacity)
        return bqm

    def build_with_pyqubo(self, data: Data) -> BQM:
        rows, costs, weight = self._build_rows(data)
        x = _make_pyqubo_bits(len(costs))

        def build_expression(row: np.ndarray) -> Any:
            return sum(a * bit for a, bit in zip(row.tolist(), x, strict=True) if a)

        penalties = sum(
            (build_expression(row) - float(capacity)) ** 2 for row, capacity in zip(rows, data["capacity"], strict=True)
        )
        return (build_expression(costs) + float(weight) * penalties).compile().to_bqm()


CASES = {"tour": Tour(), "queens": Queens(), "least squares": LeastSquares(), "knapsack": Knapsack()}
