"""A run's verdict in the forms that exports can hold, so that no file loses it."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from hpcmbh.results.run import Run

if TYPE_CHECKING:
    import pandas as pd


def metadata(run: Run, prefixes: dict[int, str]) -> dict[str, Any]:
    """Return ``complete``, ``warnings``, and the ``fit`` of each source under its prefix.

    A ``mission_epoch`` comes with them, since it is what the times are counted from.
    """
    about = {"complete": run.complete, "warnings": [own.plain() for own in run.warnings]}
    about |= {f"{prefix}fit": _fit(run, index) for index, prefix in prefixes.items()}
    return about | _epoch(run)


def with_columns(run: Run, table: pd.DataFrame, sources: Iterable[int]) -> pd.DataFrame:
    """Add `metadata` to a table whose rows are of ``sources``, with only the warnings' kinds.

    No cell is left empty, since `dropna` would then discard good rows.
    """
    fits = {source.index: _fit(run, source.index) for source in run.sources}
    kinds = " ".join(dict.fromkeys(own.kind for own in run.warnings))
    return table.assign(
        fit=[fits.get(index, "untested") for index in sources],
        complete=run.complete,
        warnings=kinds or "none",
        **_epoch(run),
    )


def _fit(run: Run, index: int) -> str:
    return run.source(index).store.get("fit") or "untested"


def _epoch(run: Run) -> dict[str, float]:
    return {"mission_epoch": epoch} if (epoch := run.job.get("mission_epoch")) else {}
