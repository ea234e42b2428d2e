from collections import Counter

from support.fuzzing import check_mutant, generate_mutants


def test_mutated_programs_are_accepted_or_rejected_cleanly():
    counts = Counter(check_mutant(path, text) for path, text in generate_mutants(1500, seed=1))
    assert min(counts[kind] for kind in ("accepted", "rejected by the parser", "rejected by the checker")) > 100
