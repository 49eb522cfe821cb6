"""Every block of the tutorials and of the likelihood's page, run as a reader would."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import hpcmbh

ROOT = Path(__file__).parents[1]


def follow(page, folder):
    """Save each block that starts with a file's name, run the others, and return their output."""
    python, printed = shlex.quote(sys.executable), ""
    commands = f'python() {{ {python} "$@"; }}; hpcmbh() {{ python -m hpcmbh "$@"; }}\n'
    text = (ROOT / "docs" / page).read_text()
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        if name := re.match(r"# (\w+\.\w+)\n", block):
            (folder / name[1]).write_text(block)
            continue
        command = {"sh": ["bash", "-ec", commands + block], "python": [sys.executable, "-c", block]}
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        done = subprocess.run(
            command[language], cwd=folder, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        printed += done.stdout
    return printed


def assert_near(interval, truth):
    assert abs(interval.median - truth) < 1.5 * (interval.high - interval.low)


def test_from_a_data_file_to_a_corner_plot(tmp_path):
    assert "Converged" in follow("tutorial.md", tmp_path)
    assert (tmp_path / "corner.pdf").read_bytes().startswith(b"%PDF")
    (source,) = hpcmbh.load(tmp_path / "runs/first").sources
    assert_near(source.posterior["chirp_mass"], 3_684_932)


def test_a_waveform_from_outside_the_package(tmp_path):
    assert "spinning-up" in follow("new-waveform.md", tmp_path)
    drifts = hpcmbh.load(tmp_path / "runs/drift").draws(0)["frequency_derivative"]
    # The orbit mimics a drift of up to 2e-14 Hz/s, so each sky mode has its own.
    assert drifts.min() < 4e-14 < drifts.max() < drifts.min() + 5e-14


def test_the_likelihood_page(tmp_path):
    assert "SNR 50.6" in follow("likelihood.md", tmp_path)
