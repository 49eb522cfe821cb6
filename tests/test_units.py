"""A data file's unit, epoch and orbits: each is honoured or refused."""

import dataclasses

import h5py
import numpy as np
import pandas as pd
import pytest

import hpcmbh
from hpcmbh.cli import main
from hpcmbh.data.files import read_psd, read_stream, write_stream
from hpcmbh.errors import InputError
from hpcmbh.job.resolve import resolve
from hpcmbh.physics.noise import noise_psd

LASER, LIGHT, ARM = 2.816e14, 299792458.0, 2.5e9
BINARY = {"mass_1": 1.5e6, "mass_2": 7e5, "luminosity_distance": 5e4, "coalescence_time": 2e5}
BINARY |= {"ecliptic_longitude": 2.0, "ecliptic_latitude": 0.5, "inclination": 2.0}
# What a rate of one in fractional frequency adds to each kind of phase in a second.
PHASES = {"radians": 2 * np.pi * LASER, "cycles": LASER, "metres": LIGHT, "seconds": 1.0}
PHASES["strain"] = LIGHT / ARM


def simulated(job=(), **data):
    data = {"duration": "4 d", "cadence": 10, "injections": [BINARY], **data}
    return hpcmbh.simulate({"detector": "lisa", "data": data, **dict(job)})


@pytest.fixture(scope="module")
def clean():
    return simulated()


@pytest.fixture
def saved(tmp_path):
    def saved(stream, name="data.h5", **changes):
        stream = dataclasses.replace(stream, mission_epoch=None, **changes)
        write_stream(tmp_path / name, stream, overwrite=True)
        return tmp_path / name

    return saved


def analysed(path, **keys):
    return resolve({"data": path, **keys})[1]


def in_unit(stream, unit):
    """Return the channels in a unit. A phase is integrated by FFT, and starts far from zero."""
    if unit == "hertz":
        return stream.strain * LASER
    omega = 2j * np.pi * np.fft.rfftfreq(2 * stream.size, stream.cadence)
    spectra = np.fft.rfft(np.hstack([stream.strain, -stream.strain[:, ::-1]]))
    spectra[:, 1:] /= omega[1:]
    return PHASES[unit] * (np.fft.irfft(spectra)[:, : stream.size] + 1e-16)


def in_band(stream):
    spectra = np.fft.rfft(stream.strain * np.hanning(stream.size) ** 2)
    f = np.fft.rfftfreq(stream.size, stream.cadence)
    used = (f > 3e-5) & (f < min(0.025, 0.4 / stream.cadence))
    return spectra[:, used] / np.sqrt(noise_psd("sangria", f[used]))


def assert_same(found, expected):
    assert found.start == expected.start
    error = np.linalg.norm(in_band(found) - in_band(expected))
    assert error < 1e-6 * np.linalg.norm(in_band(expected))


@pytest.mark.parametrize("unit", ["hertz", *PHASES])
@pytest.mark.parametrize(
    ("curve", "generation", "cadence"), [("sangria", 1, 5), ("scird-v1", 2, 30)]
)
def test_another_unit_is_named_and_then_converted(saved, unit, curve, generation, cadence):
    stream = simulated({"noise": curve, "tdi_generation": generation}, cadence=cadence)
    path = saved(stream, strain=in_unit(stream, unit))
    for noise in ("estimate", curve):
        with pytest.raises(InputError, match=f"look like {unit}; if so, write tdi_unit: {unit}"):
            analysed(path, noise=noise)
    assert_same(analysed(path, tdi_unit=unit), stream)


def test_t_is_converted_with_the_laser_frequency_of_the_job_or_the_file(saved, clean):
    null = clean.strain[0, ::-1]
    path = saved(clean, strain=clean.strain * 2.9e14, null=null * 2.9e14)
    found = analysed(path, tdi_unit="hertz", laser_frequency="290 THz")
    np.testing.assert_allclose([*found.strain, found.null], [*clean.strain, null], atol=1e-33)
    with h5py.File(path, "a") as file:
        file.attrs["laser_frequency"], file["obs/tdi"].attrs["units"] = 2.9e14, np.bytes_("Hz")
    assert_same(analysed(path), clean)
    assert_same(read_stream(path), clean)
    with pytest.raises(InputError, match="laser_frequency: the data file says"):
        analysed(path, laser_frequency=LASER)
    with pytest.raises(InputError, match="tdi_unit: the data file says .* Hz"):
        analysed(path, tdi_unit="cycles")
    with h5py.File(path, "a") as file:
        file.attrs["laser_frequency"] = 290
    with pytest.raises(InputError, match="290 Hz, which is not light"):
        analysed(path)


@pytest.mark.parametrize("noise", ["estimate", "sangria"])
def test_a_wrong_statement_is_refused_too(saved, clean, noise):
    with pytest.raises(InputError, match="below any level.*tdi_unit: fractional-frequency"):
        analysed(saved(clean), tdi_unit="hertz", noise=noise)
    path = saved(clean, strain=in_unit(clean, "radians"))
    for stated in ("cycles", "fractional-frequency"):
        with pytest.raises(InputError, match="write tdi_unit: radians"):
            analysed(path, tdi_unit=stated, noise=noise)


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_noise_of_an_odd_level_is_refused_unless_the_job_insists(saved, clean, scale):
    path = saved(clean, strain=scale * clean.strain)
    with pytest.raises(InputError, match="any level of LISA's noise"):
        analysed(path, noise="sangria")
    assert analysed(path, tdi_unit="fractional-frequency").size == clean.size


def test_data_on_the_scale_of_a_sensitivity_curve_are_not_converted(saved, clean):
    x = 2 * np.pi * ARM / LIGHT * np.fft.rfftfreq(clean.size, clean.cadence).clip(1e-4)
    path = saved(clean, strain=np.fft.irfft(np.fft.rfft(clean.strain) / (4 * x * np.sin(x))))
    for unit in (None, "strain"):
        with pytest.raises(InputError, match="response divided out"):
            analysed(path, tdi_unit=unit)


@pytest.mark.parametrize("scale", [0.3, 1, 5])
@pytest.mark.parametrize("generation", [1, 2])
@pytest.mark.parametrize("data", [{"cadence": 5}, {"cadence": 300}, {"duration": "3 h"}])
def test_ordinary_noise_is_accepted(saved, scale, generation, data):
    job = {"noise": {"curve": "scird-v1", "confusion": True}, "tdi_generation": generation}
    stream = simulated(job, injections=[], **data)
    found = analysed(saved(stream, strain=scale * stream.strain))
    np.testing.assert_allclose(found.strain, scale * stream.strain, atol=1e-32)


@pytest.mark.parametrize("scale", [0.1, 3, 5, 10, 20])
def test_noise_that_is_only_louder_or_quieter_is_accepted(saved, clean, scale):
    assert analysed(saved(clean, strain=scale * clean.strain, tdi_generation=None)).start == 0


@pytest.mark.parametrize("mass", [1e5, 1.5e6, 3e7])
@pytest.mark.parametrize("merger", [3e4, 3.3e5])
def test_noise_free_data_need_a_stated_curve_and_the_right_unit(saved, mass, merger):
    near = {"mass_1": mass, "mass_2": mass, "luminosity_distance": 3e3, "coalescence_time": merger}
    stream = simulated(noise="none", injections=[BINARY | near])
    assert_same(analysed(saved(stream), noise="sangria"), stream)
    path = saved(stream, strain=stream.strain * LASER)
    with pytest.raises(InputError, match="tdi_unit: .*hertz"):
        analysed(path, noise="sangria")
    assert_same(analysed(path, noise="sangria", tdi_unit="hertz"), stream)


def test_noise_cannot_be_estimated_where_there_is_none(saved):
    with pytest.raises(InputError, match="noise: sangria"):
        analysed(saved(simulated(noise="none", duration="10 d")))


def headed(path, stream, header, channels):
    pd.DataFrame(np.transpose([stream.times, *channels])).to_csv(path, header=header, index=False)
    return path


@pytest.mark.parametrize(
    ("label", "unit", "multiple"),
    [("Hz", "hertz", 1), ("uHz", "hertz", 1e6), ("rad", "radians", 1), ("pm", "metres", 1e12)],
)
def test_a_headers_unit_is_honoured(tmp_path, clean, label, unit, multiple):
    header = ["t", f"A [{label}]", f"E ({label})"]
    path = headed(tmp_path / "data.csv", clean, header, multiple * in_unit(clean, unit))
    assert_same(analysed(path), clean)


@pytest.mark.parametrize(
    ("header", "message"),
    [
        (["t", "A [strain]", "E [strain]"], "'strain', which is not clear"),
        (["t", "A [V]", "E"], "'V', which is not clear"),
        (["t", "A (1.5)", "E (1.5)"], "'1.5', which is not clear"),
        (["t", "A [Hz]", "E [rad]"], "give them one unit"),
        (["t", "I [m]", "II [m]"], "are strain, which has no unit"),
    ],
)
def test_or_refused(tmp_path, clean, header, message):
    path = headed(tmp_path / "data.csv", clean, header, clean.strain)
    for read in (analysed, read_stream):
        with pytest.raises(InputError, match=message.replace(", which is not", ".*not")):
            read(path)


@pytest.mark.parametrize(
    ("header", "multiple"),
    [("t,A(t),E(t)", 1), ("t,A [-],E [fractional frequency]", 1), ("t,I [1e-21],II [1e-21]", 1e21)],
)
def test_labels_of_no_unit(tmp_path, clean, header, multiple):
    path = headed(tmp_path / "data.csv", clean, header.split(","), multiple * clean.strain)
    np.testing.assert_allclose(analysed(path).strain, clean.strain, rtol=1e-15)


def test_an_epoch_in_a_column_as_people_name_it(tmp_path, clean):
    header, epochs = ["t", "A", "E", "Mission Epoch (d)"], np.full(clean.size, -2.0)
    path = headed(tmp_path / "data.csv", clean, header, [*clean.strain, epochs])
    assert analysed(path).start == 2 * 86400


def test_a_psd_files_unit_is_honoured_or_refused(tmp_path, saved, clean):
    f, path = np.geomspace(1e-5, 0.025, 50), tmp_path / "psd.csv"
    psd = noise_psd("sangria", f)

    def curve(label, values):
        pd.DataFrame({"f": f, label: values}).to_csv(path, index=False)
        return path

    for label, values in {"psd [1/Hz]": psd, "S (Hz^-1)": psd, "S [1/sqrt(Hz)]": psd**0.5}.items():
        np.testing.assert_allclose(read_psd(curve(label, values))[1], psd, rtol=1e-15)
    for label in ("psd [Hz^2/Hz]", "psd [1/sqrt(Hz)]", "asd [m/rtHz]"):
        with pytest.raises(InputError, match="is in '|cannot be in"):
            read_psd(curve(label, psd))
    data = saved(clean, strain=clean.strain * LASER)
    assert_same(analysed(data, tdi_unit="hertz", noise=curve("psd", psd)), clean)
    with pytest.raises(InputError, match="psd.csv is .* above any level"):
        analysed(data, tdi_unit="hertz", noise=curve("psd", psd * LASER**2))


@pytest.mark.parametrize("start", [1.7e9, 1.1e9, 5.5e9, -3e5])
@pytest.mark.parametrize("channels", [("A", "E"), ("I", "II")])
def test_times_that_do_not_place_lisa_need_an_epoch(saved, clean, start, channels):
    path = saved(clean, start=start, channels=channels)
    with pytest.raises(InputError, match=f"LISA's place.*mission_epoch: {start:.12g} if"):
        analysed(path)
    assert analysed(path, mission_epoch=start - 1e6).start == 1e6
    assert analysed(path, mission_epoch=0).start == start
    with pytest.raises(InputError, match="outside any mission"):
        analysed(path, mission_epoch=start + 1e6)


@pytest.mark.parametrize("name", ["data.h5", "data.csv"])
@pytest.mark.parametrize("start", [9.8e7, 1.7e9, -3e6])
def test_a_simulations_own_start_is_mission_time(tmp_path, name, start):
    job = {"detector": "lisa", "data": {"start": start, "duration": "1 d", "cadence": 10}}
    hpcmbh.simulate(job, tmp_path / name)
    assert analysed(tmp_path / name).start == start
    with pytest.raises(InputError, match="mission_epoch: this describes a data file"):
        resolve(job | {"mission_epoch": 0})


@pytest.mark.parametrize("name", ["data.h5", "data.csv"])
def test_a_files_own_epoch_is_honoured(tmp_path, clean, name):
    write_stream(tmp_path / name, dataclasses.replace(clean, start=1.7e9, mission_epoch=1.7e9 - 50))
    job, stream = resolve({"data": tmp_path / name})
    assert (job.mission_epoch, stream.start) == (1.7e9 - 50, 50)
    assert resolve(job)[1].start == 50
    with pytest.raises(InputError, match="the data file says that it is 1699999950"):
        analysed(tmp_path / name, mission_epoch=0)


@pytest.mark.parametrize("command", ["check", "run"])
def test_the_commands_refuse_before_any_work(tmp_path, saved, clean, capsys, command):
    output = ["-o", str(tmp_path / "run")] * (command == "run")
    for key, flaw in {
        "tdi_unit": {"strain": clean.strain * LASER},
        "epoch": {"start": 2e9},
    }.items():
        assert main([command, "ldc", "--data", str(saved(clean, **flaw)), *output]) == 2
        assert key in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def old_form(value, unit):
    return str({"value": value, "units": unit})


OTHER_ORBITS = {
    "from-a-file": ("obs/config", "orbit_type", "file"),
    "named-file": ("obs/config", "orbit_file", "esa.h5"),
    "old-form": ("obs/config", "nominal_arm_length", old_form(5e9, "m")),
    "old-angle": ("obs/config", "initial_rotation", old_form(20, "deg")),
    "text": ("obs/config", "nominal_arm_length", "2500 km"),
    "no-number": ("obs/config", "nominal_arm_length", "long"),
    "unequal": ("obs/config", "arm_length", [2.5e9, 2.5e9, 2.4e9]),
    "on-the-data": ("obs/tdi", "initial_position", 0.3),
    "on-the-file": ("/", "orbits", "keplerian"),
}


@pytest.mark.parametrize("form", OTHER_ORBITS)
@pytest.mark.parametrize("as_attribute", [True, False])
def test_other_orbits_are_refused(saved, clean, form, as_attribute):
    node, name, value = OTHER_ORBITS[form]
    with h5py.File(path := saved(clean), "a") as file:
        if as_attribute:
            file[node].attrs[name] = value
        else:
            del file["obs/config"]
            file[f"obs/config/{name}"] = value
    with pytest.raises(InputError, match=name):
        read_stream(path)


def test_the_usual_orbits_are_known_in_any_form_and_a_table_of_others_is_not(saved, clean):
    with h5py.File(path := saved(clean), "a") as file:
        del file["obs/config"]
        file.create_group("obs/config").attrs.update(
            nominal_arm_length=old_form(2.5e6, "km"),
            initial_position=np.bytes_(old_form(0, "rad")),
            initial_rotation="0 deg",
            orbit_type=np.bytes_("analytic"),
        )
    assert_same(read_stream(path), clean)
    with h5py.File(path, "a") as file:
        file["orbits/sc_position_1"] = np.ones((4, 3))
    with pytest.raises(InputError, match="its own orbits"):
        read_stream(path)
