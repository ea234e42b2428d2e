"""Mutates the examples and cases, and checks that each mutant is accepted or rejected with a `QdslError`.

A long run: `python -m support.fuzzing COUNT [SEED]`, in the `tests` directory.
"""

import random
import re
import signal
import sys
import traceback
import warnings
from collections import Counter

from support.paths import ROOT
from support.random_programs import parse_without_spans

import qdsl
from qdsl.editor import format_source
from qdsl.errors import Source
from qdsl.model.functions.registry import BUILTINS
from qdsl.syntax.grammar import get_keywords

LIMITS = qdsl.Limits(variables=20_000, terms=100_000, table_size=100_000)
TIMEOUT_SECONDS = 10

TOKEN = re.compile(r"""\"[^"\n]*"|\d+(?:\.\d+)?(?:e-?\d+)?|\w+|[<>=!]=|\.\.|\s+|.""")
OPERATORS = ["+", "-", "*", "/", "//", "%", "@", "^", "==", "!=", "<", "<=", ">", ">=", "and", "or"]
VALUES = [
    *("0", "1", "2", "3", "-1", "0.5", "1e9", "1e308", "1e-320", str(10**20), str(2**63 - 1), "inf", "-inf", "(0/0)"),
    *("[]", "[[]]", "[0]", "[1, 2]", "[[1, 2], [3, 4]]", "[[1], [2, 3]]", "(1..0)"),
    *('"a"', '""', '["a", "b"]', '[1, "a"]'),
]
WRAPPERS = [
    *("-X", "(not X)", "X.T", "X.Y", "X[Y]", "X[:, Y]", "X[Y:Y:Y]", "X[X > Y]", "X(Y)", "[X, Y]", "(X..Y)", "(X S Y)"),
    *("F(X)", "F(X, Y)", "F(X, Y, Y)", "F(X, axis=Y)", "F()", "F.logpdf(X, Y, Y)", "F.logsf(X, Y)", "(X if Y else Y)"),
    *("[X for i in Y]", "[i for i in X if Y]", "F(X for i in Y)", "F(i for i, j in X)", "[F(range(i)) for i in X]"),
]
NOISE = [*"()[]{},:;.=~#'\"\\!&|\n\r\t\0", "\ufeff", "\u2212", "\u201c", "\xb2", "\u0301", "\U0001f600", "\u2028"]
DEFINING_KEYWORDS = {
    "param",
    "let",
    "output",
    "option",
    "for",
    "binary",
    "spin",
    "integer",
    "real",
    "choice",
    "permutation",
}


def load_programs():
    paths = sorted([*ROOT.glob("examples/**/*.qst"), *ROOT.glob("tests/**/cases/**/*.qst")])
    return [(path, re.sub("#.*", "", path.read_text(encoding="utf-8"))) for path in paths]


def mutate_program(rng, text, corpus):
    tokens = TOKEN.findall(text)
    for _ in range(rng.choice([1, 1, 1, 1, 2, 3])):
        mutate = _mutate_semantics if rng.random() < 0.8 else _mutate_syntax
        mutate(rng, tokens, corpus)
    return "".join(tokens)


def _mutate_semantics(rng, tokens, corpus):
    """Mutate `tokens`, usually keeping the syntax valid so that the mutant reaches the binder."""
    names = [token for token in tokens if token.isidentifier() and token not in get_keywords()]
    uses = [
        index
        for index, token in enumerate(tokens)
        if token in OPERATORS or token[:1].isdigit() or _is_use(tokens, index)
    ]
    index = rng.choice(uses or [0])
    if tokens[index] in OPERATORS:
        tokens[index] = f" {rng.choice(OPERATORS)} "
    elif tokens[index] in BUILTINS:
        tokens[index] = rng.choice(sorted(BUILTINS))
    else:
        earlier = [name for name in names if name not in BUILTINS and tokens.index(name) < index]
        tokens[index] = _wrap_expression(rng, tokens[index], earlier or VALUES)


def _is_use(tokens, index):
    return (
        tokens[index].isidentifier()
        and tokens[index] not in get_keywords()
        and not DEFINING_KEYWORDS & {*tokens[index - 2 : index - 1]}
    )


def _wrap_expression(rng, text, names):
    for _ in range(rng.choice([1, 1, 2, 3])):
        pools = {"X": [text], "Y": rng.choice([names, VALUES]), "F": sorted(BUILTINS), "S": OPERATORS}
        template = rng.choice(["Y", rng.choice(WRAPPERS), rng.choice(WRAPPERS)])
        text = "".join(rng.choice(pools.get(part, [part])) for part in re.split(r"\b([XYFS])\b", template))
    return text


def _mutate_syntax(rng, tokens, corpus):
    index = rng.randrange(len(tokens))
    line = rng.choice(rng.choice(corpus)[1].splitlines())
    word = f" {rng.choice(sorted(get_keywords()))} "
    deleted_count = rng.choice([0, 1, 1, 3, len(tokens)])
    tokens[index : index + deleted_count] = [
        rng.choice(["", rng.choice(NOISE), rng.choice(tokens), word, f"\n{line}\n"])
    ]


def check_mutant(path, text):
    """Return how `text` is handled. Any warning, or any exception other than `QdslError`, propagates."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        try:
            formatted = format_source(Source("mutant", text))
        except qdsl.QdslError as error:
            assert "error: " in str(error)
            return "rejected by the parser"
        assert parse_without_spans(formatted) == parse_without_spans(text)
        try:
            qdsl.parse(text, base_dir=path.parent, seed=0, limits=LIMITS)
        except qdsl.QdslError as error:
            assert "error: " in str(error)
            return "rejected by the checker"
    return "accepted"


def generate_mutants(count, seed):
    rng, originals = random.Random(seed), load_programs()
    for path, text in rng.choices(originals, k=count):
        yield path, mutate_program(rng, text, originals)


def _raise_timeout(*_):
    raise TimeoutError(f"no result after {TIMEOUT_SECONDS} s of CPU time")


def main(count, seed=0):
    signal.signal(signal.SIGVTALRM, _raise_timeout)
    counts = Counter()
    for path, text in generate_mutants(count, seed):
        signal.setitimer(signal.ITIMER_VIRTUAL, TIMEOUT_SECONDS)
        try:
            counts[check_mutant(path, text)] += 1
        except Exception as error:
            frames = [frame for frame in traceback.extract_tb(error.__traceback__) if str(ROOT) in frame.filename]
            failure = f"FAILURE {type(error).__name__} at {frames[-1].filename}:{frames[-1].lineno}"
            if failure not in counts:
                print(f"{failure}: {error}\n{''.join(traceback.format_list(frames[-3:]))}{path}\n{text}", flush=True)
            counts[failure] += 1
    print(*(f"{frequency:>7,} {name}" for name, frequency in counts.most_common()), sep="\n")
    return any(name.startswith("FAILURE") for name in counts)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
