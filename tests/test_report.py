"""The report: what it holds, that it opens offline in a browser, and its figures' numbers."""

import base64
import re
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from stored_runs import BLACK_HOLES, WHITE_DWARFS, sampled, searched, store, truth

import hpcmbh
from hpcmbh.cli import main
from hpcmbh.results import plots
from hpcmbh.results.plots.branches import on_one_branch
from hpcmbh.results.plots.canvas import Scale
from hpcmbh.store.files import CAMPAIGN, PROGRESS

HOSTILE = '<img src="x.png" onerror="document.title=1">'
ANALYSIS = Path(__file__).parents[1] / "analysis"
QUICK = {"sources.mbhb.count": 1, "sources.dwd.count": 1, "search.chains": 2}
QUICK |= {"sample.effective_samples": 50, "sample.r_hat": 1.2, "sample.ladders": 2}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report") / HOSTILE
    return hpcmbh.load(hpcmbh.run("mbhb-dwd", folder, workers=1, overrides=QUICK))


@pytest.fixture(scope="module")
def page(run):
    assert main(["report", str(run.path)]) == 0
    return run.path / "report.html"


def figures_in(path):
    return set(re.findall(r"<code>plots\.(\w+)", path.read_text()))


def test_the_page_has_the_verdict_first_and_every_figure(page):
    text = page.read_text()
    assert text.index("onverged") < text.index("Catalogue</h2>") < text.index("<figure>")
    elsewhere = {"pp_plot", "efficiency", "errors_against_snr", "source_frame", "sky_area"}
    elsewhere |= {"harmonics"}
    assert figures_in(page) == set(plots.__all__) - elsewhere
    assert all(base64.b64decode(png)[1:4] == b"PNG" for png in re.findall('base64,([^"]*)', text))


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_a_browser_opens_it_with_no_errors_and_no_requests(page):
    from playwright.sync_api import sync_playwright

    problems, requests = [], []
    with sync_playwright() as driver:
        tab = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page(
            offline=True
        )
        tab.on("console", problems.append)
        tab.on("pageerror", problems.append)
        tab.on("request", lambda request: requests.append(request.url))
        tab.goto(page.as_uri())
        assert tab.inner_text("h1") == HOSTILE
        widths = tab.eval_on_selector_all("img", "all => all.map(image => image.naturalWidth)")
        links = "all => all.every(link => document.querySelector(link.hash))"
        assert tab.eval_on_selector_all("a", links)
    assert not problems and [url for url in requests if url[:5] != "data:"] == [page.as_uri()]
    assert len(widths) == page.read_text().count("<figure>") and min(widths) > 500


def test_the_pictures_show_the_sources_and_a_residual_of_noise(run):
    spectra, planes = (run.store["pictures"][name] for name in ("spectra", "time_frequency"))
    assert spectra["residual"][-300:].mean() == pytest.approx(2 * 100, rel=0.1)
    line = spectra["sources"]["1"]
    assert spectra["frequencies"][np.argmax(line)] == pytest.approx(5e-4, rel=0.01)
    assert abs(planes["residual"].mean()) < 0.2 and 0.7 < planes["residual"].std() < 1.3
    assert planes["data"].max() > 10 * planes["residual"].max()


def test_a_search_alone_and_an_unfinished_run_have_reports(tmp_path):
    folder = hpcmbh.run("mbhb-dwd", tmp_path / "run", workers=1, overrides=QUICK, until="search")
    assert figures_in(hpcmbh.report(folder)) == {"spectrum", "time_frequency", "search_chains"}
    for name in (CAMPAIGN, PROGRESS):
        (folder / name).unlink()
    assert "NOT FINISHED" in hpcmbh.report(folder).read_text()


def test_an_unconverged_run_says_what_to_do(tmp_path):
    record = sampled([], np.random.default_rng(0), converged=False)
    text = hpcmbh.report(store(tmp_path, record)).read_text()
    assert re.search(r'class="verdict">.*NOT CONVERGED.*sample.max_steps.*<nav>', text, re.S)


def test_an_injection_campaign_and_one_of_its_data_sets(tmp_path):
    rng, injections = np.random.default_rng(0), {}
    for index in range(6):
        record = sampled([("mbhb", BLACK_HOLES)], rng) if index > 1 else searched([])
        injected = BLACK_HOLES | {"chirp_mass": rng.normal(1.2e6, 1e3)}
        injections[str(index)] = record | {"truth": {"0": truth("mbhb", injected, 3.0**index)}}
    folder = store(tmp_path, {"injections": injections}, draw=6)
    assert figures_in(hpcmbh.report(folder)) == {"pp_plot", "efficiency", "errors_against_snr"}
    shares = plots.efficiency(hpcmbh.load(folder)).axes[0].containers[0][0].get_ydata()
    assert list(shares) == pytest.approx([1 / 3, 1])
    assert "Not found" in hpcmbh.report(folder, injection=0).read_text()
    with pytest.raises(hpcmbh.InputError, match="no finished data set 9"):
        hpcmbh.report(folder, injection=9)


def test_the_report_cannot_replace_the_results(run):
    assert main(["report", str(run.path), "-o", str(run.path / "campaign.h5")]) == 2


@pytest.fixture
def gaussian(tmp_path):
    sources = [("mbhb", BLACK_HOLES), ("dwd", WHITE_DWARFS)]
    return hpcmbh.load(store(tmp_path, sampled(sources, np.random.default_rng(0))))


def test_the_sky_area_of_a_gaussian(gaussian):
    exact = 2 * np.pi * np.log(10) * np.degrees(0.04) * np.degrees(0.004) * np.cos(0.4)
    assert plots.sky_area(gaussian, 0) == pytest.approx(exact, rel=0.2)


def test_the_source_frame_divides_by_one_plus_the_redshift(gaussian):
    redshift, *_, mass = (
        float(a.get_title().split()[0]) for a in plots.source_frame(gaussian).axes
    )
    assert redshift == pytest.approx(1.77, abs=0.02)
    assert mass == pytest.approx(1.2e6 / (1 + redshift), rel=0.01)
    with pytest.raises(hpcmbh.InputError, match="no redshift"):
        plots.source_frame(gaussian, 1)


def test_folding_psi_and_phase_keeps_the_signal(run):
    likelihood, names = hpcmbh.likelihood_of(run), run.sources[0].fitted_names
    tables = run.draws(0), on_one_branch(run, 0)[0]
    assert np.ptp(tables[1]["psi"]) <= np.pi / 2 < np.ptp(tables[0]["psi"])
    for row in range(20):
        pair = [{name: table[name][row] for name in names} for table in tables]
        assert likelihood.overlap(*pair) == pytest.approx(1)


def test_a_narrow_posterior_gets_short_ticks():
    scale = Scale.of("coalescence_time", 14463889 + np.linspace(-30, 30, 1000))
    assert scale.label == "merger time\n− 14463890 [s]" and max(np.abs(scale.limits)) < 40


def test_the_public_likelihood_is_the_runs(run):
    likelihood, (first, second) = hpcmbh.likelihood_of(run), run.sources
    gain = likelihood.log_likelihood(first.mle, second.mle) - likelihood.log_likelihood(second.mle)
    assert gain == pytest.approx(first.log_likelihood, rel=1e-6)
    value, best = likelihood.f_statistic(first.mle)
    assert value == pytest.approx(likelihood.log_likelihood(best))
    assert value >= likelihood.log_likelihood(first.mle)


@pytest.mark.parametrize(
    "change, problem",
    [({"mass_1": 5e6}, "mass_1 contradicts"), ({"chirpmass": 1.0}, "unknown"), (None, "needs")],
)
def test_the_public_likelihood_refuses_unclear_sources(change, problem):
    likelihood = hpcmbh.likelihood_of("case-a")
    with pytest.raises(hpcmbh.InputError, match=problem):
        likelihood.snr(BLACK_HOLES | change if change else {"chirp_mass": 4e6})


@pytest.fixture
def script(monkeypatch, capsys):
    def call(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(ANALYSIS / name), run_name="__main__")
        return capsys.readouterr().out

    monkeypatch.syspath_prepend(ANALYSIS)
    return call


def test_the_scripts_that_compare_runs_and_catalogues(script, gaussian, run, tmp_path):
    table = hpcmbh.export(gaussian, tmp_path / "truth.csv", catalogue=True)
    assert "Found 2 of 2" in script("compare_truth.py", gaussian.path, table)
    printed = script("compare_runs.py", run.path, run.path, tmp_path / "both.png")
    assert "source 1, the other's 1" in printed and "Only in" not in printed
    assert script("compare_runs.py", run.path, gaussian.path).count("Only in") == 4


def test_the_forecasts_agree_with_the_mock_data_challenge(script, tmp_path):
    script("forecasts.py", tmp_path)
    ratios = pd.read_csv(tmp_path / "forecasts.csv", index_col=0)["ratio"]
    assert list(ratios["MLDC 1.2.1"]) == pytest.approx([1] * 6, abs=0.04)
