"""A run's summary for the terminal."""

import math
from collections.abc import Iterator

from rich.box import Box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from hpcmbh.physics.angles import PERIODS, nearest
from hpcmbh.physics.names import UNITS
from hpcmbh.results.injections import calibration, tally
from hpcmbh.results.run import Run
from hpcmbh.results.sources import Source, Truth
from hpcmbh.results.summary import verdict

KIND_NAMES = {"mbhb": "black hole binary", "dwd": "white dwarf binary"}
_MAXIMISED = (
    "These posteriors are MAXIMISED over the amplitudes, not marginalised (sample.method), "
    "so their intervals can be too narrow."
)
# Plain ASCII, because MPICH's gforker launcher cuts a rank's output at any other byte.
_RULED_HEAD = Box("    \n    \n -- \n" + "    \n" * 5, ascii=True)
_LOG_WIDTH = 120
_SHOWN_FAILURES = 10


def print_summary(run: Run) -> None:
    """Print the sources found, beside the injected values if there are any, and the verdict."""
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _LOG_WIDTH
    for part in campaign_lines(run) if run.is_campaign else _analysis(run):
        console.print(part, soft_wrap=not isinstance(part, Table))
    for line in verdict(run):
        console.print(Text(line, "bold green" if run.complete else "bold red"), soft_wrap=True)


def rounded(value: float, error: float) -> str:
    """Write a value down to the second digit of its error, or of itself if that is smaller."""
    if not (math.isfinite(value) and math.isfinite(error) and error > 0 and value):
        return f"{value:.6g}"
    last = math.floor(math.log10(min(error, abs(value)))) - 1
    if 1e-3 <= abs(value) < 1e10 or (last >= -6 and abs(value) < 1e-3):
        return f"{value:.{min(max(-last, 0), 12)}f}"
    return f"{value:.{min(max(math.floor(math.log10(abs(value))) - last, 1), 15)}e}"


def _analysis(run: Run) -> Iterator[RenderableType]:
    if "search" not in run.store:
        return
    for source in run.sources:
        yield from source_lines(source, run.truth_of(source))
    yield from run_lines(run)


def run_lines(run: Run) -> Iterator[RenderableType]:
    """Say what a searched data set shows as a whole."""
    yield f"{run.path}: {_counted(len(run.sources), 'source')} found."
    if epoch := run.job.get("mission_epoch"):
        yield f"Times are mission time; add {epoch:.12g} s for the data file's own axis."
    if choice := run.waveform_choice:
        yield f"The waveform is {choice['name']}: {choice['reason']}."
    for truth in run.missed:
        yield f"Not found: an injected {KIND_NAMES[truth.kind]} of SNR {truth.snr:.1f}."
    for kind, ranges in run.widened.items():
        for name, edges in ranges.items():
            yield (
                f"The prior on a {KIND_NAMES[kind]}'s {name} cut a source off, so it was widened: "
                f"it runs from {edges[0]:.6g} to {edges[1]:.6g}."
            )
    search = run.store["search"]
    yield (
        f"Detection threshold: ln L = {search['threshold']:.1f}, which noise alone passes with "
        f"probability {search['false_alarm']:g}."
    )
    if search.get("residual_sigma"):
        yield (
            f"Residual: chi-squared {search['residual_chi_squared']:.0f}; noise alone gives "
            f"{search['residual_expected']:.0f} +/- {search['residual_sigma']:.0f}."
        )
    if run.sampled and not run.counted:
        yield "Since a check failed, the number of sources was held at those found."
    for kind, counts in run.source_count.items():
        fewest, most = run.job["sources"][kind]["count"]
        if fewest < most and run.counted:
            likely = ", ".join(f"P({n}) = {p:.3f}" for n, p in counts.items() if p >= 5e-4)
            detected = sum(source.kind == kind for source in run.sources)
            faint = sum(p for n, p in counts.items() if n > detected) > 0.05
            error = run.store["posterior"].get("source_count_error", 0.0)
            note = " Any beyond those found are too faint to detect or rule out." * faint
            above = f" (above an SNR of {floor:g})" if (floor := run.min_snr[kind]) else ""
            note += f" The mean is good to {error:.1f}." * bool(error >= 0.1)
            yield f"{KIND_NAMES[kind].capitalize()} count{above}: {likely}.{note}"
    if sigma := run.sigma:
        median, low, high = (
            rounded(x, sigma.high - sigma.median) for x in (sigma.median, sigma.low, sigma.high)
        )
        yield f"Noise level: sigma = {median} (90%: {low} to {high})."
    if run.log_bayes_factor:
        value, error = run.log_bayes_factor
        yield f"Evidence against noise alone: ln B = {value:.2f} +/- {max(error, 0.01):.2f}."
    if run.sampled and run.store["posterior"]["method"] == "maximised":
        yield _MAXIMISED


def source_lines(source: Source, truth: Truth | None) -> Iterator[RenderableType]:
    """Describe one detection."""
    facts = [f"{KIND_NAMES[source.kind]} ({source.waveform})", f"SNR {source.snr:.1f}"]
    if truth:
        facts[-1] += f" (injected {truth.snr:.1f})"
    if source.chains:
        facts.append(f"{source.chains_agreeing} of {source.chains} search chains agree")
    if source.fit == "poor":
        facts.append(f"POOR FIT (residual SNR {source.residual_snr:.1f})")
    elif source.probability is not None:
        facts.append(f"probability {source.probability:.3f}")
    yield Text(f"Source {source.index}: {', '.join(facts)}", style="bold")
    yield _parameters(source, truth)
    if len(source.harmonic_snrs) > 1:
        snrs = ", ".join(f"{name}: {snr:.1f}" for name, snr in source.harmonic_snrs.items())
        yield f"Each harmonic's SNR by itself: {snrs}."
    if source.at_prior_edge:
        yield Text(
            f"The best fit is at the edge of the prior in {', '.join(source.at_prior_edge)}. "
            "Unless that edge is meant, widen the prior: it may cut this source off.",
            style="yellow",
        )
    if source.twin_loss is not None:
        yield (
            f"Antipodal twin: longitude {source.twin['ecliptic_longitude']:.3f}, latitude "
            f"{source.twin['ecliptic_latitude']:.3f}, lower in ln L by {source.twin_loss:.2f}."
        )
    if source.sky_modes is not None:
        yield f"Sky mode weights: {' '.join(f'{weight:.2f}' for weight in source.sky_modes)}"
    yield ""


def _parameters(source: Source, truth: Truth | None) -> Table:
    headings = ["injected"] * bool(truth) + ["best fit"]
    headings += ["median", "5%", "95%"] if source.posterior else ["Fisher error"]
    table = _table("parameter", *headings)
    errors = source.fisher_errors
    for name, best in source.mle.items():
        values = [truth.parameters.get(name, math.nan)] if truth else []
        error, marginal = errors.get(name, math.nan), source.posterior.get(name)
        values.append(best)
        if name in PERIODS:
            centre = (marginal.low + marginal.high) / 2 if marginal else best
            values = [nearest(value, centre, PERIODS[name]) for value in values]
        if marginal:
            values += [marginal.median, marginal.low, marginal.high]
            width = (marginal.high - marginal.low) / 3.3
            error = min(width, error) if math.isfinite(error) else width
        cells = [rounded(value, error) if math.isfinite(value) else "" for value in values]
        if not source.posterior and math.isfinite(error):
            cells.append(rounded(error, error))
        table.add_row(f"{name} [{UNITS[name]}]" if UNITS.get(name) else name, *cells)
    return table


def campaign_lines(run: Run) -> Iterator[RenderableType]:
    """Say what an injection campaign found, and whether it is calibrated."""
    counts = tally(run)
    yield f"{run.path}: {counts.analysed} of {counts.drawn} data sets done, {counts.failed} failed."
    yield (
        f"Injected sources: {counts.found} found, {counts.missed} missed. "
        f"Detections that match none: {counts.spurious}."
    )
    missed = [(truth.snr, n) for n, one in run.injections.items() for truth in one.missed]
    if missed:
        yield "The loudest source missed has SNR {:.1f}, in data set {}.".format(*max(missed))
    for number, error in list(run.failures.items())[:_SHOWN_FAILURES]:
        yield f"Data set {number} failed: {error.strip().rpartition(chr(10))[2]}"
    if test := calibration(run):
        table = _table("parameter", "sources", "P-P test's p")
        for name, p_value in test.p_values.items():
            table.add_row(name, str(len(test.ranks[name])), f"{p_value:.3g}")
        yield table
        outcome = "consistent with calibration" if test.combined > 0.01 else "NOT CALIBRATED"
        yield f"Combined p = {test.combined:.3g}: {outcome}."
        if run.job["sample"]["method"] == "maximised":
            yield _MAXIMISED


def _table(first: str, *numeric: str) -> Table:
    table = Table(box=_RULED_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column(first, overflow="fold")
    for heading in numeric:
        table.add_column(heading, justify="right", overflow="fold")
    return table


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
