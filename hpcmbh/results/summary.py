"""A run in brief: as plain values for JSON, and as a verdict in words."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hpcmbh.results.injections import calibration, tally
from hpcmbh.results.run import Run, load
from hpcmbh.results.sources import Source


def summary(run: str | Path | Run) -> dict[str, Any]:
    """Return what ``hpcmbh summary --json`` prints. A number that is not finite is None."""
    run = load(run)
    brief: dict[str, Any] = {
        "complete": run.complete,
        "warnings": [warning.plain() for warning in run.warnings],
        "sources": list(map(_source, run.sources)),
    }
    if run.sampled:
        brief["source_count"] = run.source_count
        if run.sigma:
            brief["noise"] = {"sigma": asdict(run.sigma)}
        brief["converged"] = run.converged
        brief["method"] = run.store["posterior"]["method"]
    if run.widened:
        brief["widened_priors"] = run.widened
    if run.log_bayes_factor:
        brief["log_bayes_factor"], brief["log_bayes_factor_error"] = run.log_bayes_factor
    if run.is_campaign:
        brief["injections"] = asdict(tally(run))
        if test := calibration(run):
            brief["calibration"] = {"combined_p": test.combined, "p_values": test.p_values}
    return dict(_plain(brief))


def verdict(run: Run) -> str:
    """Say whether the run's results can be used, and what to do if they cannot."""
    if not run.finished:
        return "NOT FINISHED. If it is no longer running, run the same command to go on."
    if run.is_campaign:
        return _campaign_verdict(run)
    if not run.sampled:
        return "The search is done. For posteriors, run the same command without --until."
    posterior, targets = run.store["posterior"], run.job["sample"]
    figures = (
        f"the worst parameter has {posterior['ess']:.0f} effective samples "
        f"(target {targets['effective_samples']}) and an R-hat of {posterior['r_hat']:.3f} "
        f"(target {targets['r_hat']})"
    )
    if run.converged:
        return f"Converged: {figures}."
    return (
        f"NOT CONVERGED: {figures}. Do not rely on the posteriors. To go on, run the same "
        f"command with --set sample.max_steps={4 * targets['max_steps']}."
    )


def _campaign_verdict(run: Run) -> str:
    counts, words = tally(run), []
    if counts.failed:
        words.append(f"{counts.failed} data sets FAILED; run the same command to retry them.")
    if counts.unconverged:
        words.append(f"{counts.unconverged} data sets have NOT CONVERGED; raise sample.max_steps.")
    return " ".join(words) or f"All {counts.analysed} data sets are done."


def _source(source: Source) -> dict[str, Any]:
    brief: dict[str, Any] = {"kind": source.kind, "snr": source.snr, "mle": source.mle}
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
