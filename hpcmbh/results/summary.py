"""A run in brief: as plain values for JSON, and as a verdict in words."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hpcmbh.results.injections import calibration, tally
from hpcmbh.results.run import Run, load
from hpcmbh.results.sources import Source
from hpcmbh.results.warnings import NOT_CONVERGED, convergence_figures

_SHOWN_WARNINGS = 10  # of a campaign


def summary(run: str | Path | Run) -> dict[str, Any]:
    """Return what ``hpcmbh summary --json`` prints. A number that is not finite is None."""
    run = load(run)
    brief: dict[str, Any] = {
        "complete": run.complete,
        "warnings": [warning.plain() for warning in run.warnings],
        "sources": list(map(_source, run.sources)),
    }
    if run.sampled:
        brief["source_count"], brief["min_snr"] = run.source_count, run.min_snr
        if run.sigma:
            brief["noise"] = {"sigma": asdict(run.sigma)}
        brief["converged"] = run.converged
        brief["method"] = run.store["posterior"]["method"]
    if run.waveform_choice:
        brief["waveform_choice"] = run.waveform_choice
    if run.widened:
        brief["widened_priors"] = run.widened
    if run.log_bayes_factor:
        brief["log_bayes_factor"], brief["log_bayes_factor_error"] = run.log_bayes_factor
    if run.is_campaign:
        brief["injections"] = asdict(tally(run))
        if test := calibration(run):
            brief["calibration"] = {"combined_p": test.combined, "p_values": test.p_values}
    return dict(_plain(brief))


def verdict(run: Run) -> list[str]:
    """Say whether the run's results can be used, and what to do if they cannot, in paragraphs."""
    if not run.finished:
        return ["NOT FINISHED. If it is no longer running, run the same command to go on."]
    if run.is_campaign:
        return _campaign_verdict(run)
    if run.warnings:
        count = len(run.warnings)
        checks = "A check" if count == 1 else f"{count} checks"
        return [
            f"{checks} FAILED, so do not use these results as they are.",
            *map(str, run.warnings),
        ]
    lines = ["Every check of the fit and the data passed."]
    if "verdict" not in run.store:
        lines = ["The version that made this run did not check its fit; run it afresh for that."]
    if not run.sampled:
        return [*lines, "The search is done. For posteriors, run the same command without --until."]
    return [*lines, f"Converged: {convergence_figures(run.store['posterior'], run.job['sample'])}."]


def _campaign_verdict(run: Run) -> list[str]:
    counts, lines = tally(run), []
    if counts.failed:
        lines.append(f"{counts.failed} data sets FAILED; run the same command to retry them.")
    if counts.unconverged:
        lines.append(f"{counts.unconverged} data sets have NOT CONVERGED; raise sample.max_steps.")
    if counts.flagged:
        lines.append(
            f"{counts.flagged} data sets FAILED A CHECK, and are left out of the P-P test."
        )
        lines += [str(own) for own in run.warnings if own.kind != NOT_CONVERGED][:_SHOWN_WARNINGS]
    return lines or [f"All {counts.analysed} data sets are done."]


def _source(source: Source) -> dict[str, Any]:
    brief: dict[str, Any] = {"kind": source.kind, "snr": source.snr, "mle": source.mle}
    brief |= {"waveform": source.waveform, "fit": source.fit, "residual_snr": source.residual_snr}
    if len(source.harmonic_snrs) > 1:
        brief["harmonic_snrs"] = source.harmonic_snrs
    if source.posterior:
        brief["posterior"] = {name: asdict(x) for name, x in source.posterior.items()}
        brief["probability"] = source.probability
    return brief


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    return value
