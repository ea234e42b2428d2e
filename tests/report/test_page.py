"""The HTML report, as parsed and as rendered by a browser."""

import base64
import hashlib
import json
import os
import shutil
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pyarrow
import pytest

import qdsl
from qdsl.report import render_page
from qdsl.report.charts import downsample_by_magnitude
from qdsl.report.provenance import build_provenance_tables

MARKUP_TEXT = "</td><script>document.title=1</script><img src=x> $a^{$ &amp;"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
DISABLED_FEATURES = "gpu quic background-networking component-update sync"
MEASUREMENT_SCRIPT = """<script>onload = () => {
    const all = (selector) => [...document.querySelectorAll(selector)];
    const [above, below] = [...document.querySelector("mfrac").children].map((part) => part.getBoundingClientRect());
    document.body.textContent = JSON.stringify({
        drawn: all("img").map((image) => image.naturalWidth > 0),
        stacked: above.bottom <= below.top,
        overflows: document.documentElement.scrollWidth > innerWidth,
        styled: getComputedStyle(document.querySelector(".status")).color,
    });
}</script>"""


class PageParser(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.images, self.text = set(), {}, ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "img":
            payload = dict(attributes)["src"].removeprefix("data:image/svg+xml;base64,")
            self.images[dict(attributes)["alt"]] = ElementTree.fromstring(base64.b64decode(payload, validate=True))

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def markup_page():
    source = f"""param names  choice c[2] in names  integer k in 0..3  # {MARKUP_TEXT}
        minimize sum(c == names[1]) + k / 2
        constraint room: k >= 5 for name in names[:1]"""
    return render_page(qdsl.parse(source, {"names": [MARKUP_TEXT, "b\x07"]}, name="<i>.qst").solve(seed=12345))


def test_names_and_data_stay_text(markup_page):
    parsed = PageParser(markup_page)
    assert not parsed.tags & {"script", "i", "link", "a", "iframe"}
    assert f"roomname = {MARKUP_TEXT}" in parsed.text
    assert "</td><script>" in "".join(parsed.images["c"].itertext())
    assert "://" not in markup_page


def render_in_browser(html, directory):
    (directory / "page.html").write_text(html, encoding="utf-8")
    flags = ["--headless", "--no-first-run", *(f"--disable-{name}" for name in DISABLED_FEATURES.split())]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND"]  # the browser's own services reach nothing either
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [
        CHROMIUM,
        *flags,
        f"--user-data-dir={directory / 'profile'}",
        "--dump-dom",
        (directory / "page.html").as_uri(),
    ]
    return subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on PATH")
def test_browser_renders_the_page(markup_page, tmp_path):
    # The page's policy forbids scripts. One placed before the policy may still run, and measures the rest.
    dom = render_in_browser(markup_page.replace("<head>", "<head>" + MEASUREMENT_SCRIPT, 1), tmp_path)
    measured = json.loads(dom.rpartition('<body class="qdsl">')[2].partition("</body>")[0])
    assert measured == {"drawn": [True] * 3, "stacked": True, "overflows": False, "styled": "rgb(255, 255, 255)"}
    assert "<title>&lt;i&gt;.qst: infeasible</title>" in dom


def test_fit_on_a_qpu_has_every_chart():
    model = qdsl.parse("real mu powers -2..1 start 0  loglik [1, 2, 3] ~ cauchy(mu, 1)")
    parsed = PageParser(render_page(model.solve("chimera", seed=1, reads=20, chain_strength=2)))
    titles = ["Estimates", "Energy", "Taylor", "BQM", "Embedding"]
    assert [title.split()[0].rstrip(",") for title in parsed.images] == titles
    assert "emulated" in parsed.text


def test_large_solution_gives_a_small_page():
    html = render_page(qdsl.parse("binary q[400, 400]  minimize (random(400, 400) - 0.5) * q").solve(seed=1))
    assert len(html) < 500_000
    assert "too large" in html


def test_model_without_variables():
    assert "objective 3" in render_page(qdsl.parse("minimize 3").solve())


def test_downsampling_keeps_the_largest_magnitudes():
    cells = downsample_by_magnitude(np.array([0, 1, 599]), np.array([0, 1, 2]), np.array([2.0, -5.0, 1.0]), (600, 600))
    assert (cells[0, 0], cells[299, 1], np.count_nonzero(cells)) == (-5, 1, 2)


def test_provenance_has_settings_versions_and_digests(tmp_path):
    files = {"m.qst": b'binary x\r\nminimize x * sum(matrix("a.csv"))\r\n', "a.csv": b"1,2\n"}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    settings, versions, inputs = build_provenance_tables(qdsl.load(tmp_path / "m.qst", seed=5).solve(seed=6, reads=7))
    assert dict(settings.rows).items() >= {"seed": "6", "seed of random()": "5", "reads": "7"}.items()
    assert dict(versions.rows)["numpy"] == np.__version__
    assert [row[2] for row in inputs.rows] == [hashlib.sha256(content).hexdigest() for content in files.values()]


@pytest.mark.parametrize(
    "convert",
    [
        list,
        np.array,
        lambda numbers: pd.DataFrame({"a": numbers}),
        lambda numbers: pd.DataFrame({"a": numbers, "b": 0}).set_index("a"),
        lambda numbers: pyarrow.table({"a": numbers}),
    ],
)
def test_param_digest_depends_on_every_element(convert):
    def compute_digest(middle):
        model = qdsl.parse("param p  minimize len(p)", {"p": convert([0] * 2000 + [middle] + [0] * 2000)})
        return list(build_provenance_tables(model.solve()))[-1].rows[-1][2]

    assert compute_digest(1) == compute_digest(1) != compute_digest(2)


def test_output_errors_are_labelled_as_parameter_uncertainty():
    result = qdsl.parse("real mu  loglik [1, 2, 6] ~ normal(mu, 1)  output twice = 2 * mu").solve()
    assert "parameter uncertainty only" in result._repr_html_()
