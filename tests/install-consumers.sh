#!/usr/bin/env bash
# Makes .venv-consumers, with the tools that the tests hand our exports to: ligo.skymap, and the
# LISA Data Challenge's ldc. They are kept apart, since they pin packages that hpcmbh also uses.
set -euo pipefail
cd "$(dirname "$0")/.."
venv=.venv-consumers
if cmp -s tests/install-consumers.sh $venv/installed; then
    exit 0
fi

# ldc comes as source only. It needs a C++ compiler, GSL and FFTW.
packages=(g++ libgsl-dev libfftw3-dev)
if command -v apt-get >/dev/null && ((EUID == 0)) && ! dpkg -s "${packages[@]}" &>/dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${packages[@]}"
fi

"${PYTHON:-python3}" -m venv --clear $venv
$venv/bin/python -m pip install --quiet uv
# The tests make a few short waveforms, so optimising would take longer than it saves.
CFLAGS="-O0 -g0" CXXFLAGS="-O0 -g0" $venv/bin/uv pip install --quiet --python $venv/bin/python \
    ligo.skymap==2.5.4 lisa-data-challenge==1.2.5 lisaorbits==2.4.2 "numpy<2.4" pandas
cp tests/install-consumers.sh $venv/installed
