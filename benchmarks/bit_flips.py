"""Damage copies of a run folder at random, and count what its readers then do.

    python benchmarks/bit_flips.py RUN [--flips 500] [--cuts 50] [--seed 0]

Each copy has one bit flipped, or one file cut short. A fresh process then asks it for the summary,
the status, the samples, the data and every stored value. Each answer must be the same as before, or
an `InputError` that names the damaged file. The exit status is 1 if any is not.
"""

import argparse
import hashlib
import multiprocessing
import shutil
import signal
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import hpcmbh

QUESTIONS = {
    "summary": hpcmbh.summary,
    "status": lambda folder: str(hpcmbh.status(folder)),
    "samples": lambda folder: hpcmbh.load(folder).samples().to_dict("series"),
    "data": lambda folder: vars(hpcmbh.load(folder).data),
    "store": lambda folder: hpcmbh.load(folder).store.read(),
}
OUTCOMES = ("same answers", "refused by name", "other answer", "traceback", "crash or hang")
"""From best to worst. A copy counts as the worst of its answers."""
PATIENCE = 20
"""Seconds, after which a reader is taken to hang."""


def leaves(value: object) -> Iterator[str]:
    """Yield texts that are equal only if every bit of the value is."""
    if isinstance(value, dict):
        for key, member in value.items():
            yield from (key, "{", *leaves(member), "}")
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype}{value.shape}{hashlib.sha256(value.tobytes()).hexdigest()}"
    else:
        yield repr(value.tolist() if hasattr(value, "tolist") else value)


def answer(question: str, folder: Path) -> list[str] | str:
    """Return an answer's leaves, or the message with which it is refused."""
    try:
        return list(leaves(QUESTIONS[question](folder)))
    except hpcmbh.InputError as error:
        return str(error)


def judge(folder: Path, damaged: Path, expected: dict[str, list[str] | str]) -> None:
    """Exit with ten more than the index of the outcome."""
    signal.alarm(PATIENCE)
    worst = 0
    for question, right in expected.items():
        try:
            given = answer(question, folder)
        except Exception as error:
            print(f"{question}: {error!r}", file=sys.stderr)
            worst = 3
        else:
            named = isinstance(given, str) and str(damaged) in given
            worst = max(worst, 0 if given == right else 1 if named else 2)
    sys.exit(10 + worst)


def outcome(folder: Path, path: Path, spoilt: bytes, expected: dict[str, list[str] | str]) -> str:
    """Give a file other contents, while another process reads the run."""
    sound = path.read_bytes()
    path.write_bytes(spoilt)
    reader = multiprocessing.get_context("fork").Process(
        target=judge, args=(folder, path, expected)
    )
    reader.start()
    reader.join()
    path.write_bytes(sound)
    return dict(enumerate(OUTCOMES, 10)).get(reader.exitcode, OUTCOMES[-1])


def spoil(sound: bytes, how: str, rng: np.random.Generator) -> bytes:
    """Return the bytes with one bit flipped, or cut short."""
    at, spoilt = rng.integers(len(sound)), bytearray(sound)
    spoilt[at] ^= 1 << int(rng.integers(8))
    return bytes(spoilt) if how == "flips" else sound[:at]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", type=Path)
    parser.add_argument("--flips", type=int, default=500, help="for each kind of file")
    parser.add_argument("--cuts", type=int, default=50, help="for each kind of file")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, wrong = np.random.default_rng(options.seed), 0
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(shutil.copytree(options.run, Path(scratch, "run")))
        expected = {question: answer(question, folder) for question in QUESTIONS}
        for pattern in ("campaign.h5", "manifest.json", "segment-*.zip"):
            paths = sorted(folder.rglob(pattern))
            for how in ("flips", "cuts") if paths else ():
                counts = Counter[str]()
                for path in rng.choice(paths, getattr(options, how)):
                    spoilt = spoil(path.read_bytes(), how, rng)
                    counts[outcome(folder, path, spoilt, expected)] += 1
                tally = ", ".join(f"{counts[name]} {name}" for name in OUTCOMES)
                print(f"{pattern}, {counts.total()} {how}: {tally}", flush=True)
                wrong += sum(counts[name] for name in OUTCOMES[2:])
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
