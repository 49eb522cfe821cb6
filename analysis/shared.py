"""What the papers' scripts share: where things go, and Cornish & Porter's data."""

import sys
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

import hpcmbh

FOREGROUND = {"data.galaxy": True, "noise.level": "fixed", "sources.mbhb.count": 1}
"""As in the paper: the Galaxy is in the data, Eq. 31 weights them, and the count is known."""


def chosen_folder() -> Path:
    """Return the folder that the command line names."""
    return Path(sys.argv[1] if len(sys.argv) > 1 else "runs/papers")


def campaign(job: str, folder: Path, overrides: dict[str, Any], **options: Any) -> hpcmbh.Run:
    """Run a shipped job with some changes, unless that is done, and load its results."""
    return hpcmbh.load(hpcmbh.run(job, folder, overrides=overrides, **options))


def injected(job: str | dict, index: int = 0) -> dict[str, float]:
    """Return the parameters of one of a job's sources."""
    return dict(hpcmbh.check(job).job.data.injections[index].parameters)


def save_figure(figure: Figure, folder: Path, name: str) -> None:
    """Write a figure as PNG."""
    folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(folder / f"{name}.png")


def save_table(table: pd.DataFrame, folder: Path, name: str) -> None:
    """Write a table as CSV, and print it."""
    folder.mkdir(parents=True, exist_ok=True)
    table.to_csv(folder / f"{name}.csv")
    print(f"\n{name}\n{table.to_string(float_format='{:.8g}'.format)}", flush=True)
