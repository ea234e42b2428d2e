"""The Gantt charts show the intervals of the solution."""

import matplotlib.pyplot as plt

import qdsl


def list_bars(text):
    """Return the figure's titles, and the row, begin and finish of each bar of its first chart."""
    figure = qdsl.parse(text).solve(seed=1).plot()
    plt.close(figure)
    boxes = [path.get_extents() for path in figure.axes[0].collections[0].get_paths()]
    bars = {(round((box.y0 + box.y1) / 2), box.x0, box.x1) for box in boxes}
    return [axes.get_title("left") for axes in figure.axes], bars


def test_each_machine_is_a_row_without_its_absent_tasks():
    titles, bars = list_bars("""integer begin[3] in 0..9  minimize sum(begin)
        constraint no_overlap(begin, [2, 3, 4], present=[0, 1, 0] == m) for m in range(2)""")
    assert (titles[0], bars) == ("Schedule", {(0, 0, 2), (0, 2, 6), (1, 0, 3)})


def test_a_shared_resource_has_a_row_for_each_task_and_a_load_chart():
    titles, bars = list_bars(
        "integer begin[3] in 0..9  minimize sum(begin)  constraint cumulative(begin, [2, 3, 4], [1, 1, 2], 2)"
    )
    assert (titles[:2], bars) == (["Schedule", "Resource load"], {(0, 0, 2), (1, 0, 3), (2, 3, 7)})


def test_the_page_typesets_the_call_and_has_the_chart(tmp_path):
    result = qdsl.parse("integer b[2] in 0..3  binary x[2]  constraint no_overlap(b, 2, present=x)  maximize x").solve()
    result.report(path := tmp_path / "schedule.html")
    page = path.read_text(encoding="utf-8")
    assert all(text in page for text in (">no_overlap<", ">present<", "One row for each machine"))
