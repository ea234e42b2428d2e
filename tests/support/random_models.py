"""Small random programs, each with its semantics in plain Python and exact fractions."""

import itertools
import math
import operator
import random
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
}
INTEGER_COEFFICIENTS = ["1", "1", "1", "2", "3", "5", "-1", "-1", "-2", "-4"]
DECIMAL_COEFFICIENTS = ["0.1", "0.2", "0.25", "-0.3", "0.7", "1.5", "-2.5"]
MAX_POINTS = 150


@dataclass(frozen=True)
class Expression:
    text: str
    evaluate: Callable[[dict], object]


def combine_expressions(pattern, function, *parts):
    text = pattern.format(*(part.text for part in parts))
    return Expression(f"({text})", lambda point: function(*(part.evaluate(point) for part in parts)))


def make_literal(text):
    return Expression(f"({text})", lambda point: Fraction(text))


def list_subset_sums(coefficients):
    return sorted(
        {sum(itertools.compress(coefficients, bits)) for bits in itertools.product([0, 1], repeat=len(coefficients))}
    )


class RandomModel:
    """`text` is the program, `points` are all its assignments, and `cost` is the objective as one to minimise."""

    def __init__(self, seed, constrained=True, is_ill_scaled=False):
        """With `is_ill_scaled`, coefficients range from 1e-9 to 1e18 and weights up to 1e15."""
        self.random, self.is_ill_scaled = random.Random(seed), is_ill_scaled
        self.exponents = [0, *self.random.choices(range(-9, 19), k=self.random.randint(1, 3))] if is_ill_scaled else []
        self.lines, self.domains, self.numbers, self.indices, self.truths = [], {}, [], [], []
        self.costs, self.conditions = [], []
        for name in "abcde"[: self.random.randint(1, 5)]:
            if math.prod(map(len, self.domains.values())) <= MAX_POINTS / 6:
                self._declare_variable(name)
        self.points = [dict(zip(self.domains, row, strict=True)) for row in itertools.product(*self.domains.values())]
        self.witness = self.random.choice(self.points)
        sense = self.random.choice(["minimize", "energy", "maximize"])
        for _ in range(self.random.choice([0, 1, 1, 1, 2]) if constrained else 1):
            self._add_cost(f"{sense} {{}}", -1 if sense == "maximize" else 1, self._draw_sum(2))
        self.sign = -1 if sense == "maximize" and self.costs else 1
        if self.random.random() < 0.15:
            self._add_cost("penalty {}", 1, combine_expressions("2 * {}", lambda x: 2 * x, self._draw_term(1)))
        if self.random.random() < (0.5 if is_ill_scaled else 0.25):
            self._add_preference()
        for _ in range(self.random.choice([0, 1, 1, 2, 3]) if constrained else 0):
            self._add_constraint()
        self.text = "\n".join(self.lines)

    def cost(self, point):
        return sum(sign * term.evaluate(point) for sign, term in self.costs)

    def feasible(self, point):
        return all(condition.evaluate(point) for condition in self.conditions)

    def _declare_variable(self, name):
        choose = self.random.choice
        kind = choose(
            ["binary", "bits", "bits", "spin", "integer", "integer", "real", "choice", "names", "permutation"]
        )
        scalar = Expression(name, lambda point: point[name])
        if kind in ("bits", "permutation"):
            size = choose([2, 3, 3]) if kind == "permutation" else choose([2, 3, 4])
            line = f"permutation {name}[{size}]" if kind == "permutation" else f"binary {name}[{size}]"
            values = itertools.permutations(range(size)) if kind != "bits" else itertools.product([0, 1], repeat=size)
            elements = [Expression(f"{name}[{k}]", lambda point, k=k: point[name][k]) for k in range(size)]
            self.numbers += elements
            self.indices += elements
            if kind == "bits":
                self.truths += elements
                self.numbers.append(Expression(f"sum({name})", lambda point: sum(point[name])))
        elif kind == "names":
            values = ["red", "green", "blue", "grey"][: choose([1, 2, 3, 4])]
            line = f"choice {name} in {values}".replace("'", '"') + choose(["", " encoding domainwall"])
            tests = [
                combine_expressions(f'{{}} == "{value}"', lambda x, value=value: x == value, scalar) for value in values
            ]
            self.numbers += tests
            self.truths += tests
        else:
            line, values = self._draw_scalar_domain(kind, name)
            self.numbers += [scalar, scalar]
            if kind != "real" and set(values) <= set(range(6)):
                self.indices.append(scalar)
        self.lines.append(line)
        self.domains[name] = list(values)

    def _draw_scalar_domain(self, kind, name):
        choose = self.random.choice
        if kind == "integer":
            low, size = choose([-3, -1, 0, 0, 0, 2]), choose([1, 2, 3, 4, 5, 6, 7])
            encoding = choose(["", " encoding binary", " encoding unary"])
            return f"integer {name} in {low}..{low + size - 1}{encoding}", range(low, low + size)
        if kind == "choice":
            texts = choose(
                [["0", "1", "2"], ["4", "1"], ["1", "2", "5", "9"], ["-1", "0.5", "3"], ["3", "0", "2"], ["7"]]
            )
            encoding = choose(["", " encoding onehot", " encoding domainwall"])
            return f"choice {name} in [{', '.join(texts)}]{encoding}", list(map(Fraction, texts))
        if kind == "real" and self.random.random() < 0.3:
            return f"real {name} in [-1, 0.5] bits 2", [Fraction(level, 2) - 1 for level in range(4)]
        if kind == "real":
            powers, signed = choose([[0, -1], [1, -1], [-2], [1, 0]]), choose(["", "signed "])
            coefficients = [Fraction(2) ** power for power in powers] + [-(Fraction(2) ** (powers[0] + 1))] * bool(
                signed
            )
            return f"real {name} {signed}powers {powers}", list_subset_sums(coefficients)
        return f"{kind} {name}", [-1, 1] if kind == "spin" else [0, 1]

    def _draw_sum(self, depth):
        coefficients = (
            INTEGER_COEFFICIENTS if self.random.random() < 0.8 else INTEGER_COEFFICIENTS + DECIMAL_COEFFICIENTS * 2
        )
        terms = [
            combine_expressions(
                "{} * {}", operator.mul, make_literal(self._draw_coefficient(coefficients)), self._draw_term(depth)
            )
            for _ in range(self.random.randint(1, 2 + depth))
        ]
        return combine_expressions(" + ".join(["{}"] * len(terms)), lambda *values: sum(values), *terms)

    def _draw_coefficient(self, mantissas):
        mantissa = self.random.choice(mantissas)
        if not self.is_ill_scaled:
            return mantissa
        exponent = self.random.choice(self.exponents)
        if exponent > 2 and self.random.random() < 0.5:  # near ties between large integers
            return str(self.random.choice([1, -1]) * (10**exponent + self.random.randrange(100)))
        return f"{mantissa}e{exponent}"

    def _draw_term(self, depth):
        choose = self.random.choice
        if depth == 0 or self.random.random() < 0.72:
            return choose(self.numbers)
        kind = choose(["product", "product", "square", "abs", "max", "min", "truth", "if", "lookup", "picked"])
        if kind == "product":
            factors = [self._draw_term(depth - 1) for _ in range(choose([2, 2, 3, 4]))]
            return combine_expressions(" * ".join(["{}"] * len(factors)), lambda *values: math.prod(values), *factors)
        if kind == "square":
            return combine_expressions("({} - 1)^2", lambda x: (x - 1) ** 2, self._draw_sum(0))
        if kind == "abs":
            return combine_expressions("abs({} - 1)", lambda x: abs(x - 1), self._draw_sum(depth - 1))
        if kind in ("max", "min"):
            return combine_expressions(
                kind + "({}, {})", max if kind == "max" else min, self._draw_sum(depth - 1), self._draw_sum(0)
            )
        if kind == "lookup" and self.indices:
            table = [[self.random.randint(-3, 6) for _ in range(6)] for _ in range(6)]
            indices = choose(self.indices), choose(self.indices)
            return combine_expressions(f"{table}[{{}}, {{}}]", lambda i, j: table[int(i)][int(j)], *indices)
        if kind == "picked" and self.indices:
            return self._draw_lookup(self.numbers)
        if kind == "if":
            parts = self._draw_term(0), self._draw_condition(depth - 1), self._draw_sum(0)
            return combine_expressions(
                "{} if {} else {}", lambda then, test, otherwise: then if test else otherwise, *parts
            )
        return self._draw_condition(depth - 1)

    def _draw_lookup(self, candidates):
        """Draw a lookup among variables with a variable index."""
        parts = [self.random.choice(self.indices), *self.random.choices(candidates, k=6)]
        return combine_expressions(
            "[{1}, {2}, {3}, {4}, {5}, {6}][{0}]", lambda index, *items: items[int(index)], *parts
        )

    def _draw_nearby_constant(self, expression):
        """Draw a constant at or near a value that `expression` takes."""
        value = Fraction(expression.evaluate(self.witness)) + self.random.choice([0, 0, 0, 1, -1, Fraction(1, 2)])
        if self.is_ill_scaled:
            return make_literal(str(value) if value.is_integer() else f"{float(value):.8g}")
        return make_literal(repr(float(value)))

    def _draw_condition(self, depth):
        choose = self.random.choice
        kind = choose(
            ["compare"] * 6 + ["chain", "truth"] + ["and", "or", "not", "all", "any", "alldiff"] * (depth > 0)
        )
        if kind in ("and", "or", "all", "any"):
            parts = [self._draw_condition(0) for _ in range(2 + (kind in ("all", "any")))]
            pattern = f"{{}} {kind} {{}}" if len(parts) == 2 else kind + "([{}, {}, {}])"
            return combine_expressions(
                pattern, lambda *values: (all if kind in ("and", "all") else any)(values), *parts
            )
        if kind == "not":
            return combine_expressions("not {}", operator.not_, self._draw_condition(depth - 1))
        if kind == "alldiff":
            parts = [choose(self.numbers) for _ in range(3)]
            return combine_expressions("alldiff([{}, {}, {}])", lambda *values: len(set(values)) == 3, *parts)
        if kind == "truth" and self.truths:
            is_lookup = self.indices and self.random.random() < 0.6
            return combine_expressions(
                "{} == 1", lambda x: x == 1, self._draw_lookup(self.truths) if is_lookup else choose(self.truths)
            )
        left = self._draw_sum(depth)
        if kind == "chain":
            return combine_expressions(
                "{} - 2 < {} <= {}",
                lambda a, x, b: a - 2 < x <= b,
                self._draw_nearby_constant(left),
                left,
                self._draw_nearby_constant(left),
            )
        name = choose([*COMPARISONS, "<=", ">="])
        right = self._draw_nearby_constant(left) if self.random.random() < 0.8 else choose(self.numbers)
        return combine_expressions(f"{{}} {name} {{}}", COMPARISONS[name], left, right)

    def _add_cost(self, pattern, sign, expression):
        self.lines.append(pattern.format(expression.text))
        self.costs.append((sign, expression))

    def _add_preference(self):
        left, name, weight = (
            self._draw_sum(1),
            self.random.choice(["==", "<=", ">="]),
            self.random.choice(["1", "0.5", "3"]),
        )
        weight += f"e{self.random.randint(0, 15)}" if self.is_ill_scaled else ""
        violation = {
            "==": lambda residual: residual,
            "<=": lambda residual: max(residual, 0),
            ">=": lambda residual: min(residual, 0),
        }[name]
        right = self._draw_nearby_constant(left)
        self.lines.append(f"prefer {left.text} {name} {right.text} weight {weight}")
        self.costs.append((Fraction(weight), combine_expressions("", lambda a, b: violation(a - b) ** 2, left, right)))

    def _add_constraint(self):
        condition = self._draw_condition(1)
        if not condition.evaluate(self.witness) and self.random.random() < 0.8:
            condition = combine_expressions("not {}", operator.not_, condition)
        self.lines.append(f"constraint {condition.text}")
        self.conditions.append(condition)
