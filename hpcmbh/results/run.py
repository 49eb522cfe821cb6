"""A run's results as Python objects, read from its store as they are asked for."""

import json
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hpcmbh.data.stream import Stream
from hpcmbh.errors import InputError
from hpcmbh.results.sources import Interval, Source, Truth, in_order, match
from hpcmbh.results.warnings import RunWarning, unconverged
from hpcmbh.store.reader import open_campaign
from hpcmbh.store.stream import stream_from

if TYPE_CHECKING:
    import pandas as pd

Group = Mapping[str, Any]


def load(run: str | Path | Run) -> Run:
    """Open a run's folder, or its campaign.h5. The run may be unfinished, or still going."""
    if isinstance(run, Run):
        return run
    root = open_campaign(Path(run))
    return Run(Path(run), root, root)


class Run:
    """The analysis of one data set, or an injection campaign with a `Run` for each data set.

    ``store`` is everything that was stored for it, as a read-only nested mapping.
    """

    def __init__(self, path: Path, store: Group, root: Group) -> None:
        self.path = path
        self.store = store
        self._root = root

    def __repr__(self) -> str:
        found = (
            f"{len(self.injections)} injections"
            if self.is_campaign
            else f"{len(self.sources)} sources"
        )
        return f"<Run {self.path}: {found}, {'complete' if self.complete else 'not complete'}>"

    @cached_property
    def job(self) -> dict[str, Any]:
        """The resolved job, which `hpcmbh.run` accepts as it is."""
        return dict(json.loads(self._root["job"]))

    @property
    def finished(self) -> bool:
        """Whether the run came to its end, converged or not."""
        return self.store is not self._root or bool(self._root["complete"])

    @property
    def complete(self) -> bool:
        """Whether all that was asked for is done: nothing stopped, failed or has a warning."""
        return self.finished and not self.failures and not self.warnings

    @cached_property
    def warnings(self) -> list[RunWarning]:
        """The checks that failed. A campaign has those of all its data sets."""
        if self.is_campaign:
            runs = self.injections.items()
            return [replace(own, injection=n) for n, run in runs for own in run.warnings]
        stored = [RunWarning.read(own) for own in _numbered(self.store, "warnings").values()]
        if self.converged is False:
            stored.append(unconverged(self.store["posterior"], self.job["sample"]))
        return stored

    @property
    def sampled(self) -> bool:
        """Whether there is a posterior."""
        return "posterior" in self.store

    @property
    def converged(self) -> bool | None:
        """Whether sampling met the job's targets; None without a posterior."""
        return bool(self.store["posterior"]["converged"]) if self.sampled else None

    @cached_property
    def sources(self) -> list[Source]:
        """The detections, loudest first."""
        return [Source(i, group) for i, group in _numbered(self.store, "sources").items()]

    @property
    def waveform_choice(self) -> dict[str, str]:
        """The ``name`` that ``waveform: auto`` came to stand for, and the ``reason``."""
        return dict(self.store.get("waveform_choice", {}))

    @property
    def widened(self) -> dict[str, dict[str, tuple[float, float]]]:
        """The priors that were widened, since they cut a source off: by kind, and then by name."""
        widened: dict[str, dict[str, tuple[float, float]]] = {}
        for kind, ranges in self.store.get("revision", {}).get("priors", {}).items():
            for name, (low, high) in ranges.items():
                if [low, high] != self.job["sources"][kind]["prior"][name]:
                    widened.setdefault(kind, {})[name] = float(low), float(high)
        return widened

    @cached_property
    def truths(self) -> list[Truth]:
        """The sources that a simulation injected, or that the data file lists."""
        return [Truth.read(group) for group in _numbered(self.store, "truth").values()]

    @cached_property
    def matches(self) -> dict[int, int]:
        """For each source that is an injected one, its index in `truths`."""
        return match(self.sources, self.truths)

    @property
    def missed(self) -> list[Truth]:
        """The injected sources that no detection matches."""
        return [truth for i, truth in enumerate(self.truths) if i not in self.matches.values()]

    def truth_of(self, source: Source) -> Truth | None:
        """Return the injected source that a detection found, if any."""
        return self.truths[self.matches[source.index]] if source.index in self.matches else None

    @property
    def source_count(self) -> dict[str, dict[int, float]]:
        """The posterior probability of each number of sources of each kind, once sampled."""
        counts = self.store.get("posterior", {}).get("source_count", {})
        return {
            kind: dict(enumerate(map(float, counts.get(kind, [1.0]))))
            for kind in (self.job["sources"] if self.sampled else ())
        }

    @property
    def min_snr(self) -> dict[str, float]:
        """The SNR above which `source_count` counts each kind of source."""
        return {kind: own.get("min_snr", 0.0) for kind, own in self.job["sources"].items()}

    @property
    def counted(self) -> bool:
        """Whether the number of sources was sampled. A failed check holds it at those found."""
        return self.sampled and bool(self.store["posterior"].get("counted", True))

    @property
    def sigma(self) -> Interval | None:
        """The noise level's posterior, if the job sampled it."""
        group = self.store.get("posterior", {}).get("sigma")
        return None if group is None else Interval.read(group)

    @property
    def log_bayes_factor(self) -> tuple[float, float] | None:
        """The natural log of the evidence over that for noise alone, and its error."""
        posterior = self.store.get("posterior", {})
        if not np.isfinite(posterior.get("log_bayes_factor", np.nan)):
            return None
        return posterior["log_bayes_factor"], posterior["log_bayes_factor_error"]

    @property
    def data(self) -> Stream:
        """The data that were analysed."""
        if "data" not in self.store:
            raise InputError(f"{self.path}: only a finished run of one data set holds its data")
        return stream_from(self.store["data"])

    @property
    def is_campaign(self) -> bool:
        """Whether this is an injection campaign, whose results are in `injections`."""
        data = self.job["data"]
        return self.store is self._root and isinstance(data, dict) and bool(data.get("draw"))

    @cached_property
    def injections(self) -> dict[int, Run]:
        """A campaign's finished data sets, by number."""
        groups = _numbered(self.store, "injections")
        return {n: Run(self.path, group, self._root) for n, group in groups.items()}

    @property
    def failures(self) -> dict[int, str]:
        """The error that ended each of a campaign's failed data sets, by number."""
        return _numbered(self.store, "failures")

    def injection(self, number: int) -> Run:
        """Return one of `injections`, or raise `InputError`."""
        if number not in self.injections:
            raise InputError(f"{self.path} has no finished data set {number}; see its summary")
        return self.injections[number]

    def source(self, index: int) -> Source:
        """Return one of `sources`, or raise `InputError`."""
        if index not in range(len(self.sources)):
            raise InputError(f"{self.path} has {len(self.sources)} sources, numbered from 0")
        return self.sources[index]

    def draws(self, source: int) -> dict[str, np.ndarray]:
        """Return one source's posterior samples by parameter, with ``chain`` and ``draw``."""
        self.require_posterior()
        rows = self.store["posterior"]["rows"][self.source(source).kind]
        own = rows["source"] == source
        return {name: rows[name][own] for name in in_order(dict.fromkeys(rows)) if name != "source"}

    def samples(self) -> pd.DataFrame:
        """Return the posterior as the CSV export has it: one row for each source in each draw."""
        import pandas as pd

        self.require_posterior()
        posterior = self.store["posterior"]
        kinds = [
            pd.DataFrame({**rows, "kind": kind}) for kind, rows in posterior.get("rows", {}).items()
        ]
        labels = ["chain", "draw", "source", "kind"]
        rows = pd.concat(kinds, ignore_index=True) if kinds else pd.DataFrame(columns=labels)
        rows["source"] = rows["source"].astype("Int64").mask(rows["source"] < 0)
        parameters = [name for name in in_order(dict.fromkeys(rows)) if name not in labels]
        shared = ["sigma", "log_likelihood"] if self.sigma else ["log_likelihood"]
        table = rows.merge(pd.DataFrame(dict(posterior["draws"])), on=["chain", "draw"])
        return table.sort_values(labels, ignore_index=True)[labels + parameters + shared]

    def require_search(self) -> None:
        """Raise `InputError` unless this is one data set, and it has been searched."""
        if self.is_campaign:
            raise InputError(f"{self.path} is an injection campaign; pick one with --injection N")
        if "search" not in self.store:
            raise InputError(f"{self.path} has no results yet; run its job to the end")

    def require_posterior(self) -> None:
        """Raise `InputError` unless this is one data set, and it has been sampled."""
        self.require_search()
        if not self.sampled:
            raise InputError(
                f"{self.path} has no posterior yet; run its job to the end, without --until"
            )


def _numbered(parent: Group, name: str) -> dict[int, Any]:
    group = parent.get(name, {})
    return {int(key): group[key] for key in sorted(group, key=int)}
