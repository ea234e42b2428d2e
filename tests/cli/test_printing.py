"""The human-readable output of `qdsl run`."""

import pytest


def test_a_binary_matrix_is_printed_as_a_grid(cli):
    result = cli("run m.qst", "binary q[2, 3]  minimize misses: (q - [[1, 0, 0], [0, 1, 1]])^2")
    assert result.out.startswith("optimal: objective 0 ")
    assert "q (2 x 3)\n  ● · ·\n  · ● ●\n" in result.out
    assert ["misses", "0"] in result.rows


def test_violations_have_label_index_amount_and_line(cli):
    result = cli("run m.qst", 'real x in [0, 1]\nconstraint room: x^2 >= 3 for day in ["Mon"]\nmaximize x')
    assert ["room", "Mon", "2", "2"] in result.rows


def test_a_statement_with_many_violations_does_not_hide_another(cli):
    result = cli("run m.qst", "real x[101] in [0, 1]\nconstraint many: x[1:]^2 >= 2\nconstraint one: x[0]^2 >= 2")
    assert any(row[:1] == ["one"] for row in result.rows)
    assert "and 90 more" in result.out


def test_a_fit_has_steps_and_a_summary(cli):
    result = cli("run m.qst", "real mu  loglik [1, 2, 3, 6] ~ normal(mu, 1)")
    assert ["step", "objective", "mu"] in result.rows
    # The mean, 1 / sqrt(4), 1.96 of those each way, their ratio, and erfc(6 / sqrt(2)).
    assert ["mu", "3", "0.5", "2.02002", "3.97998", "6", "1.97e-09"] in result.rows
    assert ["observations", "4"] in result.rows


def test_an_invalid_standard_error_is_a_dash_with_a_note(cli):
    result = cli("run m.qst", "real mu in [0, 1]  loglik [1, 2, 3, 6] ~ normal(mu, 1)")
    assert ["mu", "1", "-", "-", "-", "-", "-"] in result.rows
    assert "note:" in result.out


def test_alternatives_are_ranked(cli):
    result = cli("run m.qst --top 2", "integer k in 0..9  minimize (k - 4.25)^2")
    assert ["2", "0.5625", "5"] in result.rows
    result = cli("run m.qst --top 2", "binary x[12]  minimize (1..12) @ x")
    assert ["2", "1", "x[0]=1"] in result.rows


def test_an_emulated_qpu_is_labelled(cli):
    result = cli("run m.qst --backend chimera --reads 20 --chain-strength 2", "spin s[3]  minimize sum(s)^2")
    assert "emulated" in result.out
    assert ["chain", "strength", "2"] in result.rows


@pytest.mark.parametrize(
    ("array", "last"),
    [
        ("range(100000)", "99999"),
        ("reshape(range(250000), 500, 500)", "249999"),
        ("reshape(range(8000), 20, 20, 20)", "16 more slices"),
        ("eye(400) == 1", "399"),
        ("ones(400, 400) == 1", "160,000 ones"),
    ],
)
def test_large_arrays_are_truncated_with_a_footnote(cli, array, last):
    result = cli("run m.qst", f"binary x  minimize x  output a = {array}")
    assert last in result.out
    assert len(result.rows) < 120
    assert max(map(len, result.out.splitlines())) <= 110
    assert "output are complete" in result.out or "each row's single 1" in result.out


def test_integers_keep_every_digit(cli):
    assert "objective 123456789012345 " in cli("run m.qst", "binary x  minimize x + 123456789012345").out


def test_text_is_neither_markup_nor_a_terminal_command(cli):
    result = cli("run m.qst", 'choice c in ["[red]:smile:[/blue]\x1b[2J", "b"]  minimize c == "b"')
    assert ["c", r"[red]:smile:[/blue]\x1b[2J"] in result.rows
    assert "\x1b" not in cli("run m.qst", 'choice c in ["\x1b[2J"]  minimize nothing').err
