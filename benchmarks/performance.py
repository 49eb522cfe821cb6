"""Measure the table of docs/performance.md, and write it there.

    python benchmarks/performance.py --peers PEERS/bin/python [--catalogue sangria.csv]
    python benchmarks/performance.py --only 'face-on|edge-on'     # print some cases, and no more

Run it on a quiet machine. install_peers.sh makes PEERS.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
import traceback
from pathlib import Path

from cases import CASES
from commands import HPCMBH, Row, Timing, timed, ways_to_run
from ldc_blind import blind
from scoring import score

import hpcmbh
from hpcmbh.job.resolve import resolve
from hpcmbh.results.sources import Truth
from hpcmbh.simulation.simulate import simulate_job

HERE = Path(__file__).resolve().parent
PAGE = HERE.parent / "docs" / "performance.md"
HEAD = "| Work | Wall, s | Memory, MB | Over size | Result |\n|---|--:|--:|--:|---|"
TWO = "-n", 2
OTHER_WAYS = "on three MPI ranks", "from Python"
CAMPAIGN = {
    "detector": "michelson",
    "data": {"duration": "20 d", "cadence": 600, "draw": 1000, "snr": [15, 100]},
    "sources": {"mbhb": {"count": 0}, "dwd": {"count": 1, "prior": {"frequency": [4e-4, 5e-4]}}},
    "search": {"chains": 2},
}


def _stem(name):
    return re.sub(r"\W+", "-", name.strip())


def _scored(folder, name, timing, truths=None):
    if timing.error:
        return ""
    run = hpcmbh.load(folder / name)
    return str(score(run, run.truths if truths is None else truths))


def shipped(folder, _options):
    """The shipped jobs, through each interface"""
    runs = [(job, "") for job in ("case-a", "case-b", "two-binaries", "mbhb-dwd")]
    for job, way in runs + [("case-a", way) for way in OTHER_WAYS]:
        name = _stem(f"{job} {way}")
        timing = timed(folder, *ways_to_run(job, name)[way])
        yield Row(f"`run {job}` {way}".strip(), _scored(folder, name, timing), timing)
    longer = "--set", "sample.effective_samples=20000"
    timing = timed(folder, HPCMBH, "run", "case-a", "-o", "long", *TWO, *longer)
    yield Row("`run case-a` to ten times the ESS", _scored(folder, "long", timing), timing)
    cache = {"NUMBA_CACHE_DIR": str(folder / "cache")}
    timing = timed(folder, HPCMBH, "run", "case-a", "-o", "cold", *TWO, **cache)
    yield Row("`run case-a`, compiling for the first time", _scored(folder, "cold", timing), timing)


def untuned(folder, options):
    """Other inputs, with every default"""
    seconds = {}
    for name, case in CASES.items():
        if not re.search(options.only or "", name):
            continue
        stem, job = _stem(name), case.scaled() | {"seed": options.seed}
        (folder / f"{stem}.yaml").write_text(json.dumps(job))
        given, data, truths = f"{stem}.yaml", None, None
        if case.blind:
            given, data = case.blind, f"{stem}.h5"
            hpcmbh.simulate(job, folder / data)
            truths = [Truth(**own) for own in simulate_job(resolve(job)[0])[1]]
        for way in ("", *(() if case.reference else OTHER_WAYS)):
            run = _stem(f"{stem} {way}")
            timing = timed(folder, *ways_to_run(given, run, data)[way])
            explained = seconds.get(case.reference or name, 0) * (
                case.size if case.reference else 1
            )
            seconds.setdefault(name, timing.seconds)
            slowdown = timing.seconds / explained if explained else None
            yield Row(
                f"{name} {way}".strip(), _scored(folder, run, timing, truths), timing, slowdown
            )


def campaigns(folder, _options):
    """Injection campaigns"""
    (folder / "lines.yaml").write_text(json.dumps(CAMPAIGN))
    rate = None
    for count in (100, 1000):
        name, size = f"lines-{count}", ("--set", f"data.draw={count}")
        timing = timed(
            folder, HPCMBH, "run", "lines.yaml", "-o", name, "--until=search", *size, *TWO
        )
        counts = hpcmbh.summary(folder / name)["injections"]
        result = f"{counts['found']} found, {counts['spurious']} spurious"
        slowdown, rate = rate and timing.seconds / count / rate, timing.seconds / count
        yield Row(f"{count:,} white dwarfs, each searched for", result, timing, slowdown)
    for command in ("summary", "report"):
        yield Row(f"`{command}` of those", "", timed(folder, HPCMBH, command, name))


def files(folder, _options):
    """Files, and the commands after a run"""
    yield Row("`--help`", "", timed(folder, HPCMBH, "--help"))
    yield Row("`check case-a`", "", timed(folder, HPCMBH, "check", "case-a"))
    year = "--set", "data={duration: 1 yr, cadence: 15}", "--set", "noise=sangria"
    for name, what in (("year.h5", "HDF5"), ("year.csv", "a text table")):
        timing = timed(folder, HPCMBH, "simulate", "ldc", *year, "-o", name)
        size = f"{(folder / name).stat().st_size / 1e6:.0f} MB"
        yield Row(f"`simulate` a year at 15 s, as {what}", size, timing)
        yield Row("`check` it", "", timed(folder, HPCMBH, "check", "ldc", "--data", name))
        (folder / name).unlink()
    exports = [("export", "-o", f"out.{suffix}") for suffix in ("csv", "nc", "json", "fits")]
    for command, *rest in [("status",), ("summary",), ("report",), *exports]:
        rest += ["--source", 0] * (rest[-1:] in (["out.json"], ["out.fits"]))
        reference = None
        for name, what, size in (
            ("phenomd", "one source", 1),
            ("phenomd-40-sources-in-a-year", "40 sources", 40),
        ):
            timing = timed(folder, HPCMBH, command, name, *rest)
            slowdown, reference = reference and timing.seconds / reference / size, timing.seconds
            yield Row(f"`{' '.join(map(str, [command, *rest]))}`, {what}", "", timing, slowdown)


def challenge(folder, options):
    """A year made with the Data Challenge's software, with 3,000 bright white dwarfs"""
    made = ["--catalogue", options.catalogue] if options.catalogue else ["--random", "15"]
    path = folder / "challenge.h5"
    maker = [options.peers, HERE / "make_ldc_data.py", path, "--days", "365", "--galaxy", "3000"]
    subprocess.run([*maker, *made], check=True, capture_output=True)
    command = HPCMBH, "run", "ldc", "--data", path, "-o", path.stem, *TWO
    search = timed(folder, *command, "--until=search", "--set", "sample.effective_samples=1000")
    cost = hpcmbh.load(folder / path.stem).store["cost"]["cpu_seconds"]
    yield Row("`run ldc --until search`", f"{cost:.0f} CPU-s", search)
    rest, result = blind(folder, path, "--set", "sample.effective_samples=1000", *TWO)
    both = Timing(search.seconds + rest.seconds, max(search.megabytes, rest.megabytes), rest.error)
    yield Row("That, and then `run ldc` to an ESS of 1,000", str(result), both)


def engine(_folder, options):
    """The engine on one core, beside its baselines"""
    import speed

    yield from speed.rows(options.peers)


def _guarded(rows):
    """Keep one part's fault from losing the rest of the table."""
    try:
        yield from rows
    except Exception as error:
        traceback.print_exc()
        yield Row("The rest of this part", f"FAILED: {type(error).__name__}")


def main():
    parts = {
        part.__name__: part for part in (engine, shipped, challenge, untuned, campaigns, files)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", help="the peers' interpreter")
    parser.add_argument("--catalogue", help="the year's black holes (default: 15 random ones)")
    parser.add_argument("--only", metavar="PATTERN", help="print only these of cases.py")
    parser.add_argument("--parts", nargs="+", choices=parts, help="print only these parts")
    parser.add_argument("--seed", type=int, default=2, help="of the cases' noise")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave the runs there")
    options = parser.parse_args()
    chosen = options.parts or (["untuned"] if options.only else list(parts))
    if not options.peers and {"engine", "challenge"} & set(chosen):
        parser.error("give --peers, or choose --parts without engine and challenge")
    lines, started = [HEAD], time.perf_counter()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        for part in map(parts.get, chosen):
            lines.append(str(Row(f"**{part.__doc__}**")))
            for row in _guarded(part(folder, options)):
                lines.append(str(row))
                print(row, flush=True)
    minutes = (time.perf_counter() - started) / 60
    lines.append(str(Row("**All of the above**", f"{minutes:.0f} minutes")))
    print(lines[-1])
    if not (options.parts or options.only):
        table = re.compile(r"^\| Work \|.*?\n\n", re.MULTILINE | re.DOTALL)
        PAGE.write_text(table.sub(lambda _: "\n".join(lines) + "\n\n", PAGE.read_text(), 1))
    return any("FAILED" in line for line in lines)


if __name__ == "__main__":
    sys.exit(main())
