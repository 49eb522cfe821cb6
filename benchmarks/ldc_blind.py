"""Analyse files from make_ldc_data.py blind, and then score the runs against their truths.

python benchmarks/ldc_blind.py FOLDER year.h5 month-*.h5 [--set sample.effective_samples=1000]
"""

import argparse
import json
from pathlib import Path

from commands import HPCMBH, Row, timed
from scoring import score

import hpcmbh
from hpcmbh.results.sources import Truth


def blind(folder, path, *options):
    """Run the job `ldc` on a file. Return its timing, and its score unless it failed."""
    timing = timed(
        folder, HPCMBH, "run", "ldc", "--data", path.resolve(), "-o", path.stem, *options
    )
    if timing.error:
        return timing, None
    listed = json.loads(path.with_suffix(".truth.json").read_text())
    truths = [Truth("mbhb", own.pop("snr"), own) for own in listed]
    return timing, score(hpcmbh.load(folder / path.stem), truths)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the runs go")
    parser.add_argument("files", type=Path, nargs="+")
    options, passed_on = parser.parse_known_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for path in options.files:
        timing, result = blind(options.folder, path, *passed_on)
        for snr, name, rank in result.ranks if result else ():
            print(f"  SNR {snr:.0f}: most extreme rank {rank:.4f}, in {name}")
        for truth in result.missed if result else ():
            print(f"  MISSED: SNR {truth.snr:.0f} at {truth.parameters['coalescence_time']:.0f} s")
        choice = hpcmbh.load(options.folder / path.stem).waveform_choice if result else {}
        words = f"{result}; {choice.get('name')}; {timing.cpu_seconds:.0f} CPU-s"
        print(Row(path.name, words, timing), flush=True)


if __name__ == "__main__":
    main()
