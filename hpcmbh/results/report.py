"""One self-contained HTML page on a run: its verdict, its catalogue, and every figure."""

import base64
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import matplotlib.style
import yaml
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image
from rich.console import RenderableType
from rich.table import Table as RichTable

from hpcmbh.errors import InputError
from hpcmbh.output import check_suffix, writing
from hpcmbh.results import plots
from hpcmbh.results.plots.branches import enough_draws
from hpcmbh.results.run import Run, load
from hpcmbh.results.sources import Source
from hpcmbh.results.summary import verdict
from hpcmbh.results.tables import KIND_NAMES, campaign_lines, rounded, run_lines, source_lines

ILLUSTRATED = 20
"""Only this many of the loudest sources get figures, so that a page stays small enough to open."""

_CAPTIONS: dict[Callable[..., Figure], str] = {
    plots.spectrum: "Power, averaged over the channels and in narrow bands. With every source "
    "subtracted, the residual should follow the noise curve. An estimated curve is the highest "
    "month's, and so lies a little above it.",
    plots.time_frequency: "The whitened data, and below it the residual. Noise alone makes an even "
    "speckle; a track that remains is a source that was missed or poorly fitted.",
    plots.harmonics: "The whitened data around the merger, with the best fit's track in each "
    "harmonic. The SNRs do not add in quadrature, since the harmonics overlap.",
    plots.search_chains: "Search chains, one a colour. Those that end together found one peak.",
    plots.corner: "The regions that hold 50% and 90% of the draws. Values of ψ and phase that give "
    "the same signal are folded onto the best fit's.",
    plots.marginals: "Marginal posteriors against the Fisher matrix's prediction, which is left "
    "out where it is far wider. They agree only where the posterior is Gaussian.",
    plots.sky: "The sky position. The modes are the best fit turned about LISA's axis, or mirrored "
    "in its plane.",
    plots.source_frame: "Redshift and rest masses, with medians and 90% intervals, for H₀ = 71 "
    "km/s/Mpc and Ωₘ = 0.27.",
    plots.traces: "The draws of independent chains, which should be evenly mixed.",
    plots.counts_and_noise: "The number of sources above the job's min_snr, and the noise level if "
    "it was sampled.",
    plots.mixing: "ln L at each draw, the acceptance of each move, and the swap rates of each "
    "ladder of temperatures.",
    plots.fast_likelihood: "The exact ln L less the fast one that the sampler used, summed over "
    "all sources. The tolerance applies to each group that is sampled together, so a large "
    "catalogue, or undetectable sources, can exceed it here.",
    plots.pp_plot: "Calibrated posteriors follow the diagonal. The bands are 1, 2 and 3σ at each "
    "quantile, and p is from a Kolmogorov-Smirnov test.",
    plots.efficiency: "The share found, with 68% intervals. Ticks mark each source that was found "
    "(above) or missed (below).",
    plots.errors_against_snr: "Each source's error, and the error that it was given.",
}


class Table(NamedTuple):
    """Text in columns. With ``anchors``, each row's first cell links to one."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    anchors: Sequence[str] = ()


class Picture(NamedTuple):
    """A PNG in base 64, and the Python call that makes it."""

    png: str
    size: tuple[int, int]
    caption: str
    call: str


class Listing(NamedTuple):
    """Text whose line breaks matter, folded away under its title."""

    heading: str
    listing: str


class Section(NamedTuple):
    """A heading, and the paragraphs, tables and pictures under it."""

    heading: str
    anchor: str
    blocks: Iterable[str | Table | Picture | Listing]


def report(
    run: str | Path | Run,
    output: str | Path | None = None,
    *,
    injection: int | None = None,
    overwrite: bool = False,
) -> Path:
    """Write a run's report, by default as report.html in its folder, and return the file's path.

    The run may be unfinished. ``injection`` picks one data set of a campaign. The run's own
    page is always renewed; a named file that exists is replaced only with ``overwrite``.
    """
    whole = load(run)
    shown = whole if injection is None else whole.injection(injection)
    folder = whole.path if whole.path.is_dir() else whole.path.parent
    suffix = "" if injection is None else f"-{injection}"
    own = folder / f"report{suffix}.html"
    output = Path(own if output is None else output)
    check_suffix(output, [".html", ".htm"])
    text = resources.files(__package__).joinpath("report.html").read_text("utf-8")
    template = jinja2.Template(text, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    with (
        writing(output, overwrite=overwrite or output == own) as partial,
        matplotlib.style.context("default"),
    ):
        page = template.render(
            title=folder.resolve().name + ("" if injection is None else f", data set {injection}"),
            verdict=verdict(shown),
            good=shown.complete,
            sections=[*_sections(shown), Section("Provenance", "provenance", _provenance(whole))],
        )
        partial.write_text(page, "utf-8", "replace")
    return output


def _pictures(
    run: Run, *figures: Callable[..., Figure], source: int | None = None
) -> Iterator[Picture]:
    """Draw those of some figures that this run has the results for."""
    arguments = () if source is None else (source,)
    for draw in figures:
        try:
            canvas = FigureCanvasAgg(draw(run, *arguments))
        except InputError:
            continue
        canvas.draw()
        size, file = canvas.get_width_height(), io.BytesIO()
        Image.frombuffer("RGBA", size, canvas.buffer_rgba()).convert("RGB").save(file, "png")
        call = f"plots.{draw.__name__}({', '.join(map(str, ('run', *arguments)))})"
        yield Picture(base64.b64encode(file.getvalue()).decode(), size, _CAPTIONS[draw], call)


def _as_blocks(lines: Iterable[RenderableType]) -> Iterator[str | Table]:
    """Restate the terminal's summary."""
    for line in lines:
        if isinstance(line, RichTable):
            cells = [list(map(str, column.cells)) for column in line.columns]
            yield Table([str(c.header) for c in line.columns], list(zip(*cells, strict=True)))
        elif line:
            yield str(line).replace("+/-", "±")


def _sections(run: Run) -> Iterator[Section]:
    if run.is_campaign:
        figures = _pictures(run, plots.pp_plot, plots.efficiency, plots.errors_against_snr)
        yield Section("Injections", "injections", [*_as_blocks(campaign_lines(run)), *figures])
        return
    if "search" not in run.store:
        return
    yield Section("Catalogue", "catalogue", _catalogue(run))
    if "pictures" in run.store:
        yield Section("Data", "data", _pictures(run, plots.spectrum, plots.time_frequency))
    if not run.sources and run.store["search"].get("chains"):
        yield Section("Search", "search", _pictures(run, plots.search_chains))
    for source in run.sources:
        yield Section(f"Source {source.index}", f"source-{source.index}", _source(run, source))
    if run.sampled:
        yield Section("Sampler", "sampler", _sampler(run))


def _estimate(source: Source, name: str) -> str:
    """Write a median and its 90% interval, or else the best fit and its Fisher error."""
    if name not in source.mle:
        return ""
    if marginal := source.posterior.get(name):
        error = (marginal.high - marginal.low) / 2
        ends = [rounded(abs(end - marginal.median), error) for end in (marginal.high, marginal.low)]
        return f"{rounded(marginal.median, error)}\n+{ends[0]} −{ends[1]}"
    error = source.fisher_errors.get(name, float("nan"))
    return rounded(source.mle[name], error) + f"\n± {rounded(error, error)}" * (error > 0)


def _catalogue(run: Run) -> Iterator[str | Table]:
    columns = {
        "chirp_mass": "chirp mass [M☉]",
        "mass_ratio": "mass ratio",
        "coalescence_time": "merger time [s]",
        "luminosity_distance": "distance [Mpc]",
        "frequency": "frequency [Hz]",
        "amplitude": "amplitude",
    }
    names = [name for name in columns if any(name in source.mle for source in run.sources)]
    headings = ["source", "kind", "SNR", *(columns[name] for name in names)]
    rows = [
        [
            str(own.index),
            KIND_NAMES[own.kind],
            f"{own.snr:.1f}",
            *(_estimate(own, n) for n in names),
        ]
        for own in run.sources
    ]
    if run.sampled:
        headings.append("90% sky area [deg²]")
        for index, row in enumerate(rows):
            area = plots.sky_area(run, index) if enough_draws(run, index) else None
            row.append("" if area is None else f"{float(f'{area:.2g}'):,g}")
    if any(source.fit for source in run.sources):
        headings.append("fit")
        for source, row in zip(run.sources, rows, strict=True):
            row.append("POOR" if source.fit == "poor" else "good")
    if rows:
        yield Table(headings, rows, [f"source-{source.index}" for source in run.sources])
        meaning = "medians and 90% intervals" if run.sampled else "best fits and 1σ Fisher errors"
        yield f"The values are {meaning}. Masses are redshifted."
    yield from _as_blocks(run_lines(run))


def _source(run: Run, source: Source) -> Iterator[str | Table | Picture]:
    for block in _as_blocks(source_lines(source, run.truth_of(source))):
        if isinstance(block, Table) and source.posterior:
            scores = [(f"{own.ess:.0f}", f"{own.r_hat:.3f}") for own in source.posterior.values()]
            rows = [(*row, *score) for row, score in zip(block.rows, scores, strict=True)]
            block = Table([*block.headings, "ESS", "R-hat"], rows)
        yield block
    if source.index >= ILLUSTRATED:
        yield f"Only the {ILLUSTRATED} loudest sources have figures here; Python draws any other's."
        return
    figures: list[Callable[..., Figure]] = [plots.search_chains] * bool(source.chains)
    figures += [
        plots.harmonics,
        plots.corner,
        plots.marginals,
        plots.sky,
        plots.source_frame,
        plots.traces,
    ]
    yield from _pictures(run, *figures, source=source.index)


def _sampler(run: Run) -> Iterator[str | Picture]:
    yield from _pictures(run, plots.counts_and_noise, plots.mixing)
    if fast := run.store["posterior"].get("fast_likelihood"):
        yield (
            f"On {len(fast['errors'])} draws, the fast ln L errs by {fast['rms']:.2g} rms and by "
            f"{fast['worst']:.2g} at worst. Times refined: {fast['refinements']}."
            + " The draws were then reweighted by the exact likelihood."
            * fast["reweighted"]
        )
        yield from _pictures(run, plots.fast_likelihood)


def _provenance(run: Run) -> Iterator[Table | Listing]:
    facts: dict[str, Any] = {"seed": run.job["seed"]}
    if cost := run.store.get("cost"):
        facts["CPU time"] = f"{cost['cpu_seconds']:,.0f} s"
        facts["wall time"] = f"{cost['wall_seconds']:,.0f} s"
        facts["workers"] = cost["workers"]
    if "steps" in run.store.get("posterior", {}):
        facts["sampler's steps"] = f"{run.store['posterior']['steps']:,}"
    facts |= {**run.store.get("inputs", {}), **run.store.get("versions", {})}
    yield Table([], [(name, str(value)) for name, value in facts.items()])
    job = yaml.safe_dump(run.job, sort_keys=False, default_flow_style=None, allow_unicode=True)
    yield Listing("The resolved job", job)
