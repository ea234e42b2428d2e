"""Labelled axes and dates in the binder, against pandas and values computed from the labels."""

import datetime
import itertools
import pickle

import numpy as np
import pandas as pd
import pytest

import qdsl

COST = pd.DataFrame([[4, 9, 6], [7, 3, 8], [5, 6, 2]], ["van", "bike", "truck"], ["Pier", "Mill", "Yard"])
FEE = pd.Series([30, 10, 20], ["Yard", "Pier", "Mill"])
SIZE = pd.Series([2, 3, 1], ["bike", "truck", "van"])
DATES = pd.to_datetime(["2027-02-03", "2027-02-01", "2027-02-02"])
PARAMS = {"cost": COST, "fee": FEE, "size": SIZE, "need": pd.Series([3, 1, 2], DATES)}
HEADER = "".join(f"param {name}\n" for name in PARAMS)


def compute_output(expression, declarations=""):
    """Return the output `expression` and its labels, as JSON values."""
    model = qdsl.parse(f"{HEADER}binary dummy minimize dummy\n{declarations}\noutput y = {expression}", PARAMS)
    result = model.solve("exact").to_dict()
    return result["outputs"]["y"], result["output_labels"].get("y")


def get_error(text, params=PARAMS):
    with pytest.raises(qdsl.QdslError) as caught:
        qdsl.parse("".join(f"param {name}\n" for name in params) + text, params)
    return caught.value.diagnostics[0]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("cost + fee", COST + FEE),
        ("cost.T * size", COST.T * SIZE),
        ("cost @ fee", COST @ FEE),
        ("size @ cost", SIZE @ COST),
        ("sum(cost, axis=0) - fee", COST.sum() - FEE),
        ("max(fee, 4 * cost['van', :], 25)", np.maximum(FEE, 4 * COST.loc["van"]).clip(25)),
        ("fee if cost['bike', :] > 5 else 0", FEE.where(COST.loc["bike"] > 5, 0)),
        ("fee[cost['bike', :] > 5]", FEE[["Yard", "Pier"]]),
        ("cost[size > 1, 1:]", COST.loc[["bike", "truck"], ["Mill", "Yard"]]),
        ("fee[['Mill', 'Yard', 'Pier']] + cost[0, :]", FEE + COST.iloc[0]),
        ("[row @ fee for row in 1 * cost] * size", COST @ FEE * SIZE),
        ("[size[v] for v in labels(cost) if v != 'bike']", SIZE[["van", "truck"]]),
        ("sum(cost[v, :] * size[v] for v in labels(size))", SIZE @ COST),
        ("[sum(cost[v, :][cost[v, :] > 4] * fee[cost[v, :] > 4]) for v in labels(size)]", (COST * (COST > 4)) @ FEE),
        ("outer(size, fee) - cost", pd.DataFrame(np.outer(SIZE, FEE), SIZE.index, FEE.index) - COST),
        ("solve(cost, size)", pd.Series(np.linalg.solve(COST, SIZE[COST.index]), COST.columns)),
        ("inv(cost) @ size", pd.Series(np.linalg.solve(COST, SIZE[COST.index]), COST.columns)),
        ("cumsum(fee)", FEE.cumsum()),
        ("poisson.logpdf(fee, cost[0, :]) + lgamma(fee + 1)", FEE * np.log(COST.iloc[0]) - COST.iloc[0]),
        ("columns(a=size, b=cost[:, 'Mill'])", pd.DataFrame({"a": SIZE, "b": COST.Mill})),
        ("cost[['Mill', 'Pier']]", COST[["Mill", "Pier"]]),
        ("cost[['truck', 'van']].Mill", COST.Mill[["truck", "van"]]),
    ],
)
def test_expression_matches_pandas(expression, expected):
    values, labels = compute_output(expression)
    assert [sorted(axis) for axis in labels] == [sorted(axis) for axis in expected.axes]
    np.testing.assert_allclose(values, expected.loc[tuple(labels) if len(labels) > 1 else labels[0]])


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("fee[1:] - fee[:-1]", [-20, 10]),
        ("fee[::-1] - fee", [-10, 0, 10]),
        ("fee[[1, 2, 0]] - fee", [-20, 10, 10]),
        ("fee[['Pier', 'Mill']] - fee[['Mill', 'Pier']]", [-10, 10]),
        ("fee[['Pier', 'Pier', 'Mill']] * size", [20, 30, 20]),
        ("drop_labels(fee) * size", [60, 30, 20]),
        ("fee + [1, 2, 3] + cost[0, :]", [37, 16, 32]),
        ("columns(cost.Pier, cost.Mill) - columns(cost.Mill, cost.Pier)", [[-5, 5], [4, -4], [-1, 1]]),
    ],
)
def test_explicit_selections_pair_by_position(expression, expected):
    assert compute_output(expression)[0] == expected


def test_the_order_is_that_of_the_variable_in_the_model_and_in_outputs():
    model = qdsl.parse(
        "param fee  binary x[['Mill', 'Pier', 'Yard']]  maximize fee * x  output y = fee * x", {"fee": FEE}
    )
    result = model.solve("exact")
    assert result.outputs["y"].tolist() == [20, 10, 30]
    assert result.labels == {"x": [["Mill", "Pier", "Yard"]]}


@pytest.mark.parametrize(
    ("text", "message", "hint"),
    [
        ("output y = fee + size", 'different labels: "bike" is not among "Yard"', "drop_labels"),
        ("binary x[['Pier', 'Mil', 'Yard']] minimize x @ fee", '"Mill" is not among', 'did you mean "Mil"'),
        ("binary x[['Pier', 'Yard']] minimize x @ fee", "(2 labels and 3 labels)", "labels(b)"),
        ("output y = fee[:2] + cost[0, :2]", "different labels", "drop_labels"),
        ("output y = fee['Mil']", '"Mil" is not a label of `fee`', 'did you mean "Mill"'),
        ("output y = [fee[k] for k in ['Mill', 'Yrad']]", '(at k = "Yrad")', 'did you mean "Yard"'),
        ("output y = need[date('2027-02-04')]", "2027-02-04 is not a label", "2027-02-03, 2027-02-01"),
        ("output y = need[:date('2027-02-02')]", "positions, not labels", "first..last"),
        ("choice c in ['Mill', 'Dock'] minimize fee[c]", '"Dock" is not a label', "the labels are"),
        ("binary x[3] minimize x['a']", "has no labels", "binary x[names]"),
        ("binary x[[1, 2]]", "not a list of numbers", "len([1, 2])"),
        ("binary x[['a', 'b', 'a']]", '"a" is listed twice', "unique"),
        ("integer x[labels(fee)] in 15..fee", 'upper bound 10 (at ["Pier"])', "lower bound"),
        ("output y = labels(need) == '2027-02-01'", "dates and strings", "date("),
        ("output y = pivot(['a', 'a'], ['b', 'b'], ['c', 'd'])", 'the pair "a", "b" is repeated', ""),
        ("output y = pivot(['vann'], ['Mill'], [1], like=cost)", '"vann" is not a label', 'did you mean "van"'),
    ],
)
def test_label_errors(text, message, hint):
    diagnostic = get_error(text)
    assert message in diagnostic.message
    assert hint in (diagnostic.hint or "")


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("min(labels(need)) + 1", "2027-02-02"),
        ("max(labels(need)) - min(labels(need))", 2),
        ("sort(labels(need))[1:]", ["2027-02-02", "2027-02-03"]),
        ("[d + 0.5 for d in date('2027-02-28')..date('2027-03-01')]", ["2027-02-28T12:00", "2027-03-01T12:00"]),
        ("need[date('2027-02-01')..date('2027-02-02')]", [1, 2]),
        ("need['2027-02-03']", 3),
        ("[need[d] - need[d - 1] for d in labels(need) if d - 1 in labels(need)]", [1, 1]),
        ("1 * date('2027-02-01')", 46419),
    ],
)
def test_dates_keep_their_type(expression, expected):
    assert compute_output(expression)[0] == expected


def test_date_variables_index_by_label_and_accept_dates():
    text = "integer d in min(labels(need))..max(labels(need))  choice e in labels(need)  minimize need[d] - need[e]"
    model = qdsl.parse(f"param need {text}", {"need": PARAMS["need"]})
    assert model.solve("exact").to_dict()["values"] == {"d": "2027-02-01", "e": "2027-02-03"}
    assert model.evaluate({"d": "2027-02-03", "e": datetime.date(2027, 2, 2)}).objective == 1


def test_an_indexed_let_is_labelled_by_its_dates():
    total = "let total[d in sort(labels(need))] = need[d] + (total[d - 1] if d > min(labels(need)) else 0)"
    assert compute_output("total - need", total) == ([0, 1, 3], [["2027-02-01", "2027-02-02", "2027-02-03"]])


def test_a_partition_is_indexed_by_label():
    text = "partition route[labels(size)] of labels(fee)  constraint len(route[v]) <= size[v] - 1 for v in labels(size)"
    result = qdsl.parse(f"{HEADER}{text}  minimize sum(fee[route['bike']])", PARAMS).solve("exact")
    assert (result.values["route"][0], result.labels["route"]) == (["Pier"], [list(SIZE.index), None])


def test_pivot_matches_pandas():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"a": random.choice(list("zyxw"), 14), "b": random.choice([10, 9, 100], 14), "v": range(14)})
    result = qdsl.parse("param t  binary x  minimize x  output y = pivot(t.a, t.b, t.v, default=-1)", {"t": frame})
    actual = result.solve("exact").to_frame("y")
    expected = frame.pivot_table("v", "a", "b", "sum", fill_value=-1)
    assert (list(actual.index), list(actual.columns)) == (list("wxyz"), ["9", "10", "100"])
    np.testing.assert_array_equal(actual, expected)
    assert compute_output("pivot(['bike'], ['Yard'], 5, like=cost)")[0] == [[0, 0, 0], [0, 0, 5], [0, 0, 0]]


def test_columns_are_named_by_keywords_table_columns_and_levels():
    table = {"age": [1, 2, 3], "region": ["n", "s", "w"], "p": ["no", "yes", "no"], "q": ["yes", "no", "no"]}
    design = "columns(intercept=1, t.age, dummies(t.region), dummies(t.p), dummies(t.q), z=t.age^2)"
    model = qdsl.parse(
        f"param t  let X = {design}  binary b[labels(X, axis=1)]  minimize X @ b  output X = X", {"t": table}
    )
    result = model.solve("exact")
    assert result.labels["b"] == [["intercept", "age", "s", "w", "p=yes", "q=yes", "z"]]
    assert result.outputs["X"][1].tolist() == [1, 2, 1, 0, 1, 0, 4]


def test_violations_conflicts_and_bits_are_named_by_label():
    text = "binary x[labels(cost), ['a,b', 'c']]  constraint load: sum(x, axis=1) >= size"
    model = qdsl.parse(HEADER + text, PARAMS)
    given = pd.DataFrame([[1, 1], [1, 0], [0, 0]], ["truck", "bike", "van"], ["c", "a,b"])
    assert [(item.index, item.amount) for item in model.evaluate({"x": given}).violations] == [
        (("van",), 1),
        (("bike",), 1),
        (("truck",), 1),
    ]
    (member,) = model.solve().conflict
    assert (member.index, member.data) == (("truck",), ('size["truck"] = 3',))
    assert {'x[van,"a,b"]', "x[bike,c]"} <= set(model.compile().bqm.variables)
    assert pickle.loads(pickle.dumps(model.expanded.problem)).names.format_names()[1] == "x[van,c]"
    with pytest.raises(qdsl.UsageError, match='unknown label "vans"'):
        model.evaluate({"x": given.rename({"van": "vans"})})


def test_hovers_list_the_labels():
    symbols = qdsl.parse(HEADER + "binary x[labels(need)]  minimize x", PARAMS).program.symbols
    descriptions = {symbol.name: symbol.describe() for symbol in symbols}
    assert descriptions["x"].endswith("axis 0: 2027-02-03, 2027-02-01, 2027-02-02")
    assert descriptions["fee"].endswith('axis 0: "Yard", "Pier", "Mill"')


def test_a_table_without_a_key_warns_only_if_its_order_differs():
    def get_warnings(names):
        table = {"site": names, "limit": [1, 2, 3]}
        return qdsl.parse(
            "param t  param fee  binary x[labels(fee)]  constraint x <= t.limit", {"t": table, "fee": FEE}
        ).warnings

    assert get_warnings(list(FEE.index)) == ()
    assert 'key="site"' in get_warnings(sorted(FEE.index))[0].hint


def test_keys_are_present_and_distinct(tmp_path):
    for content, message in (("a,1\nb,2\na,3", "row 4.*also the key of row 2"), ("a,1\n,2\nb,4", "row 3.*empty")):
        (tmp_path / "t.csv").write_text(f"name,v\n{content}\n")
        with pytest.raises(qdsl.DataError, match=message):
            qdsl.parse('param t = table("t.csv", key="name")', base_dir=tmp_path)


SHUFFLED_MODEL = """
param cost = matrix("cost.csv")
param staff = table("staff.csv", key="name")
param days = table("days.csv", key="day")
param bonus = table("bonus.csv")
param rate
integer x[staff.name, days.day] in 0..(cost > 2000)
constraint sum(x, axis=0) == days.need
constraint sum(x, axis=1) <= staff.limit
constraint x[row.name, row.day] == 0 for row in bonus if row.amount > 900
minimize cost * x - pivot(bonus.name, bonus.day, bonus.amount, like=x) * x
minimize rate @ x @ days.need
prefer sum(x, axis=1) >= 1 weight rate
output totals = table(staff.name, paid=sum(cost * x, axis=1), rate=rate)
"""


@pytest.mark.parametrize("seed", range(5))
def test_shuffling_labelled_inputs_never_changes_the_solution(seed, tmp_path):
    random = np.random.default_rng(seed)
    names, days = ["Ada", "Bo, Jr", 'C "D"', "=E"], pd.date_range("2027-02-01", periods=3).strftime("%Y-%m-%d")
    cost = pd.DataFrame(random.choice(np.arange(1500, 10**4), (4, 3), replace=False), names, days)
    rate, need = pd.Series(random.integers(1, 500, 4), names), pd.Series([1, 2, 1], days)
    bonus = pd.DataFrame({"name": random.choice(names, 5), "day": random.choice(days, 5)})
    bonus["amount"] = random.integers(1, 1000, 5)

    plans = np.array(list(itertools.product([0, 1], repeat=12))).reshape(-1, 4, 3)
    net, is_allowed = cost.copy(), cost > 2000
    for name, day, amount in bonus.itertuples(index=False):
        net.loc[name, day] -= amount
        is_allowed.loc[name, day] &= amount <= 900
    is_feasible = (
        (plans.sum(1) == need.values).all(1) & (plans.sum(2) <= 2).all(1) & (plans <= is_allowed.values).all((1, 2))
    )
    objectives = (plans * (net.values + np.outer(rate, need))).sum((1, 2)) + (plans.sum(2) == 0) @ rate.values
    expected = pd.DataFrame(plans[np.argmin(np.where(is_feasible, objectives, np.inf))], names, days)

    def shuffle(frame, axis=0):
        return frame.sample(frac=1, random_state=random, axis=axis)

    for _ in range(4):
        shuffle(shuffle(cost), 1).to_csv(tmp_path / "cost.csv")
        shuffle(shuffle(pd.DataFrame({"name": names, "limit": 2})), 1).to_csv(tmp_path / "staff.csv", index=False)
        shuffle(pd.DataFrame({"day": days, "need": need})).to_csv(tmp_path / "days.csv", index=False)
        shuffle(bonus).to_csv(tmp_path / "bonus.csv", index=False)
        result = qdsl.parse(SHUFFLED_MODEL, {"rate": shuffle(rate)}, base_dir=tmp_path).solve("exact")
        actual = pd.DataFrame(result.values["x"], *result.labels["x"])
        np.testing.assert_array_equal(actual.loc[names, days], expected)
        totals = result.to_frame("totals").set_index("name").loc[names]
        np.testing.assert_array_equal(totals, np.transpose([(cost * expected).sum(axis=1), rate]))


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("table(a=fee[x == 1], b=cost.Mil[x == 1])", "no column `Mil`"),
        ("fee[x == 1] + fee['Mil']", '"Mil" is not a label'),
        ("table(a=x, b=[1, 2])", "`b` has 2 rows"),
        ("table(cost.Mill, cost.Mill)", "two columns are named `Mill`"),
        ("table(a=x, b=1 * cost)", "must be a list"),
        ("sum(labels(x)[x == 1])", "expected a number"),
        ("fee[x == 1][0, 1]", "too many indices"),
        ("table(a=fee[x == 1])  output z = y.b", "no column `b`"),
    ],
)
def test_an_error_in_a_deferred_output_is_found_before_solving(output, message):
    assert message in get_error(f"binary x[labels(fee)]  minimize x  output y = {output}").message


def test_an_output_that_fails_only_at_some_solutions_is_accepted():
    text = (
        "binary x[labels(fee)]  minimize x  output y = max(fee[x == 0])  output z = fee[9] if len(fee[x == 1]) else 0"
    )
    assert qdsl.parse(HEADER + text, PARAMS).solve("exact").outputs == {"y": 30, "z": 0}


def test_a_variable_without_labels_warns_if_it_meets_two_orders():
    text = "binary x[3]  minimize fee @ x  constraint cost['van', :] @ x >= 5"
    (warning,) = qdsl.parse(HEADER + text, PARAMS).warnings
    assert "two different orders" in warning.message
