"""What a failed check tells the user: where, how large, the likely cause and what to do."""

from typing import Any

from hpcmbh.verdict.diagnosis import Cause, Diagnosis
from hpcmbh.verdict.levels import Change

Finding = dict[str, Any]
"""A warning as the store holds it: its ``kind``, ``message``, and any ``source`` and ``time``."""

_CUT = "Remove it from the data, or analyse the stretches before and after it apart."


def finding(kind: str, message: str, **place: float) -> Finding:
    """Return a warning. Its place may have a ``source``, and a ``time`` in s."""
    return {"kind": kind, "message": message, **place}


def poor_fit(source: int, waveform: str, snr: float, diagnosis: Diagnosis, filled: bool) -> Finding:
    """Report a source whose residual is not noise. ``filled`` says that a fill is the cause."""
    if filled:
        cause = f"The likely cause is the stretch that was filled in there. {_CUT}"
    elif diagnosis.cause == Cause.GLITCH:
        cause = f"A short burst fits what is left, so the likely cause is a glitch. {_CUT}"
    elif diagnosis.cause in (Cause.HARMONICS, Cause.LIKE_HARMONICS):
        cause = (
            f"What is left follows the chirp at {diagnosis.order / 2:g} times its frequency, so "
            f"the likely cause is higher harmonics that this fit of {waveform} lacks. Measure this "
            "source with a waveform that has the data's, such as phenomhm for Sangria-HM."
        )
    else:
        cause = (
            f"The likely cause is something that {waveform} lacks, such as other harmonics or "
            "precession. Others are a prior that cuts the source off, orbits or a clock that are "
            "not as assumed, and a source or glitch that overlaps it. See the report's residual."
        )
    return finding(
        "poor-fit",
        f"Source {source} (SNR {snr:.0f}) is a POOR FIT: it leaves an SNR of "
        f"{diagnosis.residual_snr:.1f}, which peaks at t = {diagnosis.time:.0f} s. Its parameters "
        f"may be off by far more than their error bars. {cause}",
        source=source,
        time=diagnosis.time,
    )


def burst(time: float, snr: float, in_null: bool, beat_chirp: bool) -> Finding:
    """Report a burst that no source explains."""
    if in_null:
        cause = f"It is loud in T, as no gravitational wave is, so it is a glitch. {_CUT}"
    elif beat_chirp:
        cause = f"A short burst fits it better than a chirp, so it is likely a glitch. {_CUT}"
    else:
        cause = (
            f"It is likely a glitch. {_CUT} If it may be a source, widen the prior and the count."
        )
    message = f"The data hold a BURST of SNR {snr:.1f} at t = {time:.0f} s that no source explains."
    return finding("burst", f"{message} {cause}", time=time)


def fill(first: float, last: float, snr: float) -> Finding:
    """Report a stretch that holds no measurements, and the SNR of the burst that it makes."""
    effect = f", and make a burst of SNR {snr:.1f}" if snr else ""
    return finding(
        "filled-gap",
        f"The data from t = {first:.0f} to {last:.0f} s are zeros, a held value or a straight line"
        f"{effect}. This is likely a GAP that was filled in, which passes for a signal or hides "
        "one. Analyse the stretches before and after it apart.",
        time=first,
    )


def level_change(change: Change) -> Finding:
    """Report noise that is not stationary."""
    verb, factor = ("rises", change.ratio) if change.ratio > 1 else ("falls", 1 / change.ratio)
    return finding(
        "noise-level",
        f"The NOISE LEVEL changes near t = {change.time:.0f} s: its power {verb} by a factor of "
        f"{factor:.2g}, between {1e3 * change.band[0]:.2g} and {1e3 * change.band[1]:.2g} mHz. The "
        "noise model is steady there, so error bars are wrong and faint sources may be missed. The "
        "likely cause is a change in the instrument or its calibration. Analyse the stretches "
        "before and after it apart.",
        time=change.time,
    )


def unequal_channels(channels: tuple[str, ...], ratio: float, time: float) -> Finding:
    """Report two channels whose noise differs."""
    louder, quieter = channels if ratio > 1 else channels[::-1]
    return finding(
        "noise-level",
        f"The NOISE LEVEL of {louder} is {max(ratio, 1 / ratio):.2g} times that of "
        f"{quieter} around t = {time:.0f} s, but the noise model is the same for both, so error "
        "bars are wrong. The likely cause is a faulty or miscalibrated channel; check its scale.",
        time=time,
    )


def wrong_curve(source: int, ratio: float) -> Finding:
    """Report a stated noise curve that is too low where a source lives."""
    return finding(
        "noise-level",
        f"The NOISE LEVEL in the band of source {source} is {ratio:.2g} times the job's curve, so "
        f"its SNR is too high and its error bars too narrow, by a factor of {ratio**0.5:.2g}. The "
        "curve likely lacks some noise, such as the Galaxy's. Use 'noise: estimate'.",
        source=source,
    )


def more(kind: str, count: int) -> Finding:
    """Stand in for the weaker findings of one kind."""
    return finding(kind, f"The data have {count} more flaws of the kind '{kind}', all weaker.")


def revisions_spent(change: str) -> Finding:
    """Report a search that would have revised its priors or its window once more."""
    return finding(
        "cap-reached",
        f"The run REACHED ITS CAP of revisions, and would next have tried {change}. A source is "
        "likely still cut off, or is no source. State a wider prior in the job.",
    )


def unsettled(shift: float) -> Finding:
    """Report best fits that still move each other, by ``shift`` standard deviations."""
    return finding(
        "cap-reached",
        f"The joint fit REACHED ITS CAP of rounds while sources still moved each other by up to "
        f"{shift:.1f} standard deviations. Some likely overlap closely, so their best fits are "
        "rough. Use their posteriors, or try another seed.",
    )


def search_ended(mergers: tuple[float, float] | None) -> Finding:
    """Report a search that met too many false candidates, for ``mergers`` between two times."""
    where = " of mergers from t = {:.0f} to {:.0f} s".format(*mergers) if mergers else ""
    return finding(
        "cap-reached",
        f"The search{where} REACHED ITS CAP of false candidates, so any fainter source there is "
        "missed. The other warnings give the cause; mend that, and run it again.",
    )


def count_reached(kind: str, most: int) -> Finding:
    """Report a search that stopped at the most sources that the job allows."""
    return finding(
        "cap-reached",
        f"The search REACHED ITS CAP of {most} sources of the kind {kind}, and there may be more. "
        f"Raise sources.{kind}.count.",
    )


def heavy_weights(pareto_k: float) -> Finding:
    """Report draws that reweighting could not correct."""
    return finding(
        "false-peaks",
        "The fast likelihood is too far from the exact one for reweighting to mend it: a few draws "
        f"carry most of the WEIGHT (Pareto k = {pareto_k:.2f}), so the posterior may be wrong. A "
        "faint source likely has few cycles in the data. Run it again with a narrower prior.",
    )


def false_peaks(source: int) -> Finding:
    """Report draws that lie where the fast likelihood is known to be wrong."""
    return finding(
        "false-peaks",
        f"Some draws of source {source} lie on FALSE PEAKS of the fast likelihood, which "
        "retraining did not remove, so the tails of its posterior are wrong. It is likely wide or "
        "has many peaks. Run it again with another seed, or with a narrower prior.",
        source=source,
    )
