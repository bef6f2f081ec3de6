import io
import os
import re
import shutil
import subprocess
from base64 import b64decode
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from matplotlib.figure import Figure

from deconfuse import InputError, MixtureClassifier, MixtureRegressor, report

N = 400
TARGET, INPUT = "<b>$ per $\\frac", "価格\x07<script>"
rng = np.random.default_rng(0)
GROUPS = np.arange(N) // 4
DOMAIN = GROUPS % 3 == 0
x = rng.uniform(-2, 2, N)
y = pd.Series(np.where(DOMAIN, 4 - x, 2 * x + 1) + rng.normal(0, 0.1, N), name=TARGET)
y.iloc[[7, 20]] = 50, 10_000
X = pd.DataFrame({INPUT: x, "kind": rng.choice(["$a$", "<i>"], N)})
OTHERS = {"noise": rng.normal(size=N), "shift": np.where(DOMAIN, "<night>", "day")}


@pytest.fixture(scope="module")
def model():
    return MixtureRegressor(2, expert="linear").fit(X, y, GROUPS)


@pytest.fixture(scope="module")
def page(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    report.write_report(model, X, y, GROUPS, path=path, other_columns=OTHERS)
    return path


def lines(ax):
    return [
        line.get_xydata()[~np.isnan(line.get_ydata())].T for line in ax.lines if line.get_linestyle() == "-"
    ]


def test_the_page_opens_with_the_finding_and_lists_misfits_worst_first(model, page):
    soup = BeautifulSoup(page.read_bytes(), "html.parser")
    assert soup.h1.text == model.summary().finding
    assert (
        "Expect domain 0 where it is 'day'; domain 1 where it is '<night>'." in soup.select_one(".lead").text
    )
    assert len(soup.find_all("h2")) == 10
    misfits = soup.find("h2", string="Rows that fit no domain").find_next("table")
    assert [row.td.text.strip() for row in misfits.find_all("tr")[1:]] == ["21", "8"]


def test_names_stay_text_and_nothing_is_fetched(page):
    soup = BeautifulSoup(page.read_bytes(), "html.parser")
    assert not soup.select("script, b, i, night, link, [href]")
    pictures = [b64decode(img["src"].removeprefix("data:image/svg+xml;base64,")) for img in soup("img")]
    texts = [{text.strip() for text in ElementTree.fromstring(svg).itertext()} for svg in pictures]
    assert {TARGET, "価格 <script>"} <= texts[0]
    assert any({"$a$", "<i>"} <= found for found in texts)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_a_browser_shows_every_picture_and_nothing_sticks_out(page, tmp_path):
    shutil.copy(page, tmp_path)
    (tmp_path / "frames.html").write_text(
        """<iframe width=360 src=report.html></iframe><iframe width=1300 src=report.html></iframe><script>
        onload = () => document.title = [...document.querySelectorAll("iframe")].map(frame => {
          const page = frame.contentDocument, root = page.documentElement, [a, b] = page.images;
          const drawn = [...page.images].every(image => image.naturalWidth > 0);
          return `${drawn} ${root.scrollWidth - root.clientWidth} ${a.y == b.y ? "beside" : "below"}`;
        })</script>"""
    )
    flags = ["--headless", "--disable-gpu", "--no-first-run", "--allow-file-access-from-files", "--dump-dom"]
    flags += [f"--disable-{name}" for name in ("quic", "background-networking", "component-update", "sync")]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *flags, f"--user-data-dir={tmp_path}/profile", (tmp_path / "frames.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    assert re.findall("<title>(.*)</title>", dom) == ["true 0 below,true 0 beside"]


@pytest.mark.parametrize("columns", [[INPUT], [INPUT, "kind"]])
def test_curves_bands_and_the_average_lie_where_the_data_do(columns):
    model = MixtureRegressor(2, expert="linear").fit(X[columns], y, GROUPS)
    ax = Figure().subplots()
    assert report.plot_domains(model, X[columns], y, GROUPS, ax=ax) is ax
    (x0, y0), (x1, y1) = lines(ax)
    np.testing.assert_allclose([*y0, *y1], [*2 * x0 + 1, *4 - x1], atol=0.15)
    band = ax.collections[1].get_paths()[0].contains_points(np.column_stack([x, y])[~DOMAIN])
    assert 0.8 < band.mean() < 0.96
    assert ax.get_ylim()[1] < 10
    [(grid, average)] = lines(report.plot_one_model(model, X[columns], y, GROUPS))
    assert np.abs(average - (grid + 2)).mean() < 0.35


def test_the_other_plots(model):
    traces = report.plot_groups(model, X, y, GROUPS).collections
    assert [len(line) for own in traces for line in own.get_segments()] == [4] * 60
    assert report.plot_explanation(model, X, y, GROUPS, other_columns=OTHERS).get_ylabel() == "shift"
    assert sum(bar.get_height() for bar in report.plot_certainty(model, X, y, GROUPS).patches) == N
    assert report.plot_selection(model).lines[-1].get_xdata()[0] == 2


def test_a_plot_that_cannot_be_drawn_says_why(model):
    with pytest.raises(InputError, match="Did you mean 'kind'"):
        report.plot_domains(model, X, y, along="kinds")
    with pytest.raises(InputError, match="groups of 3 rows"):
        report.plot_groups(model, X, y)
    with pytest.raises(InputError, match="has 2 rows"):
        report.plot_explanation(model, X, y, other_columns={"a": [1, 2]})


def test_a_classifier_s_labels_are_drawn_by_task():
    points = rng.normal(size=(N, 2))
    labels = np.where(
        DOMAIN, np.where(points[:, 0] > 0, "up", "down"), np.where(points[:, 1] > 0, "on", "off")
    )
    ax = report.plot_domains(MixtureClassifier().fit(points, labels, GROUPS), points, labels, GROUPS)
    names = [label.get_text() for label in ax.get_yticklabels()]
    assert (set(names[:2]), set(names[2:])) == ({"on", "off"}, {"up", "down"})
    assert sum(bar.get_width() for bar in ax.patches) == pytest.approx(N)


def test_a_million_rows_give_a_small_page_that_shows_a_rare_domain(tmp_path):
    model = MixtureRegressor(2, expert="linear").fit(x[:, None], y)
    many = np.random.default_rng(1).uniform(-2, 2, (1_000_000, 1))
    answers = model.predict(many, domain=(np.arange(len(many)) < 100).astype(int))
    report.write_report(model, many, answers, path=tmp_path / "report.html")
    assert (tmp_path / "report.html").stat().st_size < 3e6
    assert np.ptp(lines(report.plot_domains(model, many, answers))[1][0]) > 3


def test_thumbnails_of_deep_images_have_the_grey_scale_of_the_model(tmp_path):
    pytest.importorskip("torch")
    image = pytest.importorskip("PIL.Image")
    bright = np.arange(60) % 2
    pictures = {"image": [image.fromarray(np.full((8, 8), 4095 * b, np.uint16)) for b in bright.tolist()]}
    labels = np.array(["dark", "bright"])[bright]
    model = MixtureClassifier(1, expert="network").fit(pictures, labels)
    report.write_report(model, pictures, labels, path=tmp_path / "report.html")
    found = re.findall(r"image/jpeg;base64,([^\"]+)", (tmp_path / "report.html").read_text("utf-8"))
    assert {image.open(io.BytesIO(b64decode(text))).getpixel((0, 0))[0] for text in found} == {0, 255}
