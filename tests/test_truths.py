"""The catalogues in the Data Challenge's training files."""

import h5py
import numpy as np
import pandas as pd
import pytest

import hpcmbh
from hpcmbh.data.files.truths import read_truths
from hpcmbh.errors import InputError

ROW = {"Mass1": 1e6, "Mass2": 2e6, "Spin1": 0.5, "Spin2": 0.8, "Distance": 6e4}
ROW |= {"PolarAngleOfSpin1": 2.0, "PolarAngleOfSpin2": 0.7, "CoalescenceTime": 1.5e5}
ROW |= {"EclipticLatitude": -0.3, "EclipticLongitude": 4.0, "PhaseAtCoalescence": 1.0}
ROW |= {"InitialPolarAngleL": 1.2, "InitialAzimuthalAngleL": 0.4}
# From `aziPolAngleL2PsiIncl` of the ldc package, 1.2.5.
PSI, INCLINATION = 2.905620012054735, 0.4380805861490826


def list_in(path, *rows):
    with h5py.File(path, "a") as file:
        file["sky/mbhb/cat"] = np.asarray(pd.DataFrame(rows).to_records(index=False))[:, None]
    return path


def test_both_layouts_give_the_same_binary_with_the_heavier_body_first(tmp_path):
    with h5py.File(tmp_path / "radler.h5", "w") as file:
        file.create_group("H5LISA/GWSources/MBHB-0").update(ROW | {"Distance": 60.0, "Type": "x"})
    (truth,) = read_truths(list_in(tmp_path / "sangria.h5", ROW))
    assert read_truths(tmp_path / "radler.h5") == [pytest.approx(truth)]
    assert [truth[name] for name in ("mass_1", "chi_1", "psi", "inclination")] == pytest.approx(
        [2e6, 0.8 * np.cos(0.7), PSI, INCLINATION]
    )


@pytest.mark.parametrize("form", ["attributes", "names", "radler"])
def test_a_catalogues_units_are_honoured(tmp_path, form):
    units = {"Distance": "Gpc", "CoalescenceTime": "h", "EclipticLongitude": "deg", "Spin1": "1"}
    units |= {"Mass1": "kg", "Mass2": "SolarMass", "EclipticLatitude": "Radian"}
    row = ROW | {"Distance": 60.0, "CoalescenceTime": 1.5e5 / 3600, "Mass1": 1.98840987e36}
    row["EclipticLongitude"] = np.degrees(4.0)
    if form == "names":
        list_in(tmp_path / "a.h5", {f"{k}[{units.get(k, '')}]": v for k, v in row.items()})
    with h5py.File(
        list_in(tmp_path / "a.h5", row) if form == "attributes" else tmp_path / "a.h5", "a"
    ) as file:
        if form == "attributes":
            file["sky/mbhb/cat"].attrs.update(units)
        for name, value in row.items() if form == "radler" else ():
            dataset = file.create_dataset(f"H5LISA/GWSources/MBHB-0/{name}", data=value)
            dataset.attrs["Units"] = np.bytes_(units.get(name, ""))
    (expected,) = read_truths(list_in(tmp_path / "plain.h5", ROW))
    assert read_truths(tmp_path / "a.h5") == [pytest.approx(expected)]


def test_or_refused(tmp_path):
    with h5py.File(path := list_in(tmp_path / "a.h5", ROW), "a") as file:
        file["sky/mbhb/cat"].attrs["Distance"] = "s"
    with pytest.raises(InputError, match="Distance cannot be in 's'"):
        read_truths(path)


def test_a_bad_catalogue_is_named(tmp_path):
    with pytest.raises(InputError, match="catalogue cannot be read.*Spin2"):
        read_truths(list_in(tmp_path / "bad.h5", {k: ROW[k] for k in ROW if k != "Spin2"}))


def test_a_run_is_compared_with_the_catalogue_and_is_the_same_without_it(tmp_path):
    (truth,) = read_truths(list_in(tmp_path / "list.h5", ROW))
    source = {name: truth[name] for name in list(truth)[3:] if name != "reduced_mass"}
    job = {"detector": "lisa", "data": {"duration": "5 d", "cadence": 15, "injections": [source]}}
    hpcmbh.simulate(job, path := tmp_path / "data.h5")

    def run(folder, *keys):
        options = {"workers": 1, "until": "search", "overrides": ["search.chains=3", *keys]}
        return hpcmbh.load(hpcmbh.run("ldc", tmp_path / folder, data=path, **options))

    blind = run("blind")
    # The file's own clock, on which its catalogue is too, makes no difference either.
    with h5py.File(path, "a") as file:
        file["obs/tdi"]["t"] += 1.7e9
    list_in(path, *(ROW | {"CoalescenceTime": 1.7e9 + time} for time in (1.5e5, -1e7)))
    training = run("training", "mission_epoch=1.7e9")
    assert training.truths[0].parameters["coalescence_time"] == 1.5e5
    assert not blind.truths and training.matches == {0: 0} and len(training.truths) == 1
    assert training.sources[0].mle == blind.sources[0].mle
    assert training.truths[0].snr == pytest.approx(training.sources[0].snr, abs=6)
