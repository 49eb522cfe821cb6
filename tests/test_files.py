"""Data and PSD files, as they are written, as people save them, and when they are wrong."""

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hpcmbh import limits
from hpcmbh.data.files import read_psd, read_stream, write_stream
from hpcmbh.data.files.times import even_grid
from hpcmbh.data.files.truths import read_truths
from hpcmbh.data.stream import Stream
from hpcmbh.errors import InputError
from hpcmbh.store.stream import stream_from, stream_record

SIZE = 2000
TIMES = 1000 + 12.5 * np.arange(SIZE)
XYZ = np.random.default_rng(0).normal(0, 1e-20, (3, SIZE))
STRAIN = XYZ[:2]
A_AND_E = np.array([(XYZ[2] - XYZ[0]) / 2**0.5, (XYZ[0] - 2 * XYZ[1] + XYZ[2]) / 6**0.5])


def table(header="t,I,II", columns=(TIMES, *STRAIN)):
    rows = (",".join(repr(float(x)) for x in row) for row in zip(*columns, strict=True))
    return "\n".join([header, *rows]) + "\n"


def with_line(number, line, text=None):
    lines = (text or table()).split("\n")
    lines[number - 1 : number] = [] if line is None else [line]
    return "\n".join(lines)


@pytest.fixture
def saved(tmp_path):
    def saved(text):
        path = tmp_path / "mes données.csv"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    return saved


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".txt", ".h5"])
@pytest.mark.parametrize("channels", [("I", "II"), ("I",), ("A", "E")])
def test_what_is_written_is_read_back(tmp_path, suffix, channels):
    stream = Stream(1e9, 630.476841433846, channels, STRAIN[: len(channels)])
    write_stream(tmp_path / f"data{suffix}", stream)
    back = read_stream(tmp_path / f"data{suffix}")
    assert (back.start, back.channels) == (stream.start, channels)
    assert back.cadence == pytest.approx(stream.cadence, rel=1e-12)
    np.testing.assert_allclose(back.strain, stream.strain, rtol=0, atol=1e-34)


SAVED_AS = {
    "bom-crlf": table().replace("\n", "\r\n").encode("utf-8-sig"),
    "tabs": table().replace(",", "\t"),
    "padded": table().replace(",", "   ").replace("\n", " \n  "),
    "semicolons": table().replace(",", ";"),
    "decimal-commas": table().replace(",", ";").replace(".", ","),
    "comma-space": table().replace(",", ", "),
    "savetxt": "# " + table().replace(",", " "),
    "titles": ("Données, run 7\n2030\n\n# t is in seconds\n" + table()).encode("cp1252"),
    "comments": table("t,I,II\n# t = 0 is launch").replace("\n1025.0", "\n# note\n\n,,\n1025.0"),
    "case-order": table("ii,T,i", (STRAIN[1], TIMES, STRAIN[0])),
    "quoted": table('"t","I","II"'),
    "units": table("Time (s),I [strain],II [strain]"),
    "days": table("t [d],I,II", (TIMES / 86400, *STRAIN)),
    "index": table(",t,I,II", (np.arange(SIZE), TIMES, *STRAIN)),
    "banners": "########\n### 2 arms\n#NOTE! see t\n#### 1. The data\n" + table() + "#END!\n",
    "remarks": table().replace("\n1025.0", " # was #REF!\n#1025.0,1,1\n1025.0"),
    "failed-elsewhere": table("n,t,I,II", (0 * TIMES, TIMES, *STRAIN)).replace("\n0.0", "\n#N/A"),
    "trailing-commas": table().replace("\n", ",\n"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_as_people_save_it(saved, form):
    stream = read_stream(saved(SAVED_AS[form]), "lisa-2007")
    assert (stream.start, stream.cadence) == pytest.approx((1000, 12.5), rel=1e-14)
    np.testing.assert_array_equal(stream.strain, STRAIN)


@pytest.mark.parametrize("header", ["t,A,E,T", "time,A,E,T", "t [s],A,E,T", "Time,a,e,t"])
def test_the_t_channel_is_not_the_time(saved, header):
    stream = read_stream(saved(table(header, (TIMES, *XYZ))))
    assert (stream.start, stream.channels) == (1000, ("A", "E"))
    np.testing.assert_array_equal([*stream.strain, stream.null], XYZ)


@pytest.mark.parametrize("names", ["t,A,E,T", "A,E,T"])
def test_nor_is_it_in_hdf5(tmp_path, names):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["obs/tdi"] = np.rec.fromarrays([TIMES, *XYZ][-len(names.split(",")) :], names=names)
        file["obs/tdi"].attrs.update(t0=1000, dt=12.5)
    stream = read_stream(tmp_path / "data.h5")
    assert (stream.start, stream.cadence) == (1000, 12.5)
    np.testing.assert_array_equal(stream.null, XYZ[2])


@pytest.mark.parametrize("form", ["%r", "%.6e", "%.3e", "%.25f", "single"])
@pytest.mark.parametrize("share", [0, 0.02, 1])
def test_t_is_kept_unless_it_is_rounding_error(saved, form, share):
    xyz = XYZ - (1 - share) * XYZ.mean(axis=0)
    if form == "single":
        rounded = xyz.astype(np.float32)
    else:
        rounded = [[float(form % value) for value in row] for row in xyz.tolist()]
    null = read_stream(saved(table("t,X,Y,Z", (TIMES, *rounded)))).null
    if share:
        np.testing.assert_allclose(null, share * XYZ.sum(axis=0) / 3**0.5, rtol=0, atol=1e-23)
    else:
        assert null is None


@pytest.mark.parametrize("suffix", [".csv", ".h5"])
def test_t_is_written_and_stored_if_there_is_one(tmp_path, suffix):
    write_stream(tmp_path / f"with{suffix}", Stream(0.0, 5.0, ("A", "E"), STRAIN, null=XYZ[2]))
    write_stream(tmp_path / f"without{suffix}", Stream(0.0, 5.0, ("A", "E"), STRAIN))
    stored = stream_from(stream_record(read_stream(tmp_path / f"with{suffix}")))
    np.testing.assert_allclose([*stored.strain, stored.null], XYZ, rtol=0, atol=1e-34)
    assert stream_from(stream_record(read_stream(tmp_path / f"without{suffix}"))).null is None


def zeroed(first, end, strain=STRAIN):
    strain = strain.copy()
    strain[:, first:end] = 0
    return table(columns=(TIMES, *strain))


REFUSED = {
    "nan": (with_line(12, "1125,nan,0"), r"NaN.* in I: at t = 1125 s \(line 12\)"),
    "empty-cell": ("title\n\n" + with_line(12, "1125,0,"), r"in II: at t = 1125 s \(line 14\)"),
    "text": (with_line(12, "1125,0,oops"), r"in II: .*line 12"),
    "narrow-column": (with_line(2, "########,1e-20,1e-20"), "line 2: the time is missing"),
    "no-time": (with_line(12, ",1,1"), "line 12: the time is missing"),
    "lost-row": (with_line(12, None), "line 12: t goes from 1112.5 to 1137.5 s.*missing"),
    "late": (with_line(12, "1127,1,1"), "line 12: .*uneven"),
    "repeat": (with_line(12, "1112.5,1,1"), "line 12: .*remove repeats"),
    "backwards": (table(columns=(TIMES[::-1], *STRAIN)), "sort the rows"),
    "ragged": ("title\n" + with_line(12, "1125,1,1,1"), "3 fields in line 13"),
    "channel": (table("t,I", (TIMES, STRAIN[0])), "needs the channels I,II.*detector: michelson"),
    "twice": (table("t,I,I"), "twice"),
    "headless": (with_line(1, None), "header such as t,I,II"),
    "decimal-commas": (table().replace(".", ","), "decimal point"),
    "unit": (table("t [Hz],I,II"), "wrong kind of unit"),
    "gap": (zeroed(100, 140), r"zero from t = 2250 s \(line 102\) to 2737.5 s"),
    "padding": (zeroed(1500, SIZE), "zero from t = 19750 s"),
    "short": ("t,I,II\n0,1,1\n", "1 samples"),
    "nothing": ("", "no rows of numbers"),
    "utf-16": (table().encode("utf-16"), "neither HDF5 nor UTF-8"),
}


@pytest.mark.parametrize("form", REFUSED)
def test_a_bad_table_is_refused_with_the_place(saved, form):
    text, message = REFUSED[form]
    with pytest.raises(InputError, match=f"données.csv: .*{message}"):
        read_stream(saved(text), "lisa-2007")


@pytest.mark.parametrize(
    "cell", ["#DIV/0!", "#N/A", "#NAME?", "#WERT!", "#¡VALOR!", '"#REF!"', "-1.#IND00"]
)
@pytest.mark.parametrize("separator", [",", ";", "\t", " "])
@pytest.mark.parametrize("line", [2, 12, SIZE + 1])
@pytest.mark.parametrize("column", [0, 2])
def test_a_failed_cell_is_no_comment(saved, cell, separator, line, column):
    cells = table().split("\n")[line - 1].split(",")
    cells[column] = cell
    with pytest.raises(InputError, match=rf"line {line}\b"):
        read_stream(saved(with_line(line, ",".join(cells)).replace(",", separator)))


def test_the_silence_after_a_noise_free_chirp_is_no_gap(saved):
    left = np.maximum(1501 - np.arange(SIZE), 1)
    chirp = left**-0.25 * np.array([np.cos(left**0.625), np.sin(left**0.625)])
    assert read_stream(saved(zeroed(1500, SIZE, chirp))).size == SIZE


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from([0.0, 1e5]) | st.floats(0, 1e5),
    st.floats(100, 2000),
    st.sampled_from(["%.6e", "%.2f", "%.0f", "%.10g", "%r", "single"]),
)
def test_times_printed_with_few_digits_are_even_until_one_is_lost(start, cadence, form):
    exact = start + cadence * np.arange(5000)
    if form == "single":
        times = exact.astype(np.float32).astype(float)
    else:
        times = np.array([float(form % t) for t in exact.tolist()])
    found_start, found_cadence = even_grid(times, str)
    error = np.abs(found_start + found_cadence * np.arange(5000) - exact).max()
    assert error <= 3 * np.abs(times - exact).max() + 1e-4 * cadence
    with pytest.raises(InputError, match="1234: .*missing"):
        even_grid(np.delete(times, 1234), str)


@pytest.mark.parametrize("row", [1, 100, 39_000])
@pytest.mark.parametrize("shift", [2, 37, 100])
def test_round_times_are_not_mistaken_for_rounded_ones(row, shift):
    times = 400.0 * np.arange(40_000)
    times[row] += shift
    with pytest.raises(InputError, match="uneven"):
        even_grid(times, str)


def test_sangria_radler_and_tables_give_a_and_e(tmp_path, saved):
    with h5py.File(tmp_path / "sangria.h5", "w") as file:
        file["obs/tdi"] = np.rec.fromarrays([TIMES, *XYZ], names="t,X,Y,Z").reshape(-1, 1)
    with h5py.File(tmp_path / "radler.hdf5", "w") as file:
        file["H5LISA/PreProcess/TDIdata"] = np.column_stack([TIMES, *XYZ])
    text = saved(table("t,X,Y,Z", (TIMES, *XYZ)))
    for path in (tmp_path / "sangria.h5", tmp_path / "radler.hdf5", text):
        stream = read_stream(path, "lisa")
        assert (stream.start, stream.cadence, stream.tdi_generation) == (1000, 12.5, None)
        np.testing.assert_allclose(stream.strain, A_AND_E, rtol=0, atol=1e-34)


@pytest.mark.parametrize(
    "flags",
    [{}, {"mode": "r+"}, {"locking": True}, {"locking": False}, {"locking": "best-effort"}]
    + [{"swmr": True}],
    ids=str,
)
def test_a_file_that_is_open_already_is_read_and_stays_open(tmp_path, flags):
    write_stream(path := tmp_path / "data.h5", Stream(0.0, 5.0, ("I", "II"), STRAIN))
    with h5py.File(path, **flags) as file:
        np.testing.assert_array_equal(read_stream(path).strain, STRAIN)
        assert read_truths(path) == []
        assert file["obs/strain"]["I"][0, 0] == STRAIN[0, 0]


def test_hdf5_that_cannot_be_analysed_is_refused(tmp_path):
    path = tmp_path / "data.h5"
    strain = A_AND_E.copy()
    strain[:, 10:20] = np.nan
    write_stream(path, Stream(0.0, 5.0, ("A", "E"), strain))
    with pytest.raises(InputError, match=r"from t = 50 s \(sample 10\) to 95 s"):
        read_stream(path)
    with h5py.File(path, "a") as file:
        file["obs/config/initial_position"][()] = 0.3
    with pytest.raises(InputError, match="initial_position = 0.3"):
        read_stream(path)
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(InputError, match="cannot read"):
        read_stream(path)
    with h5py.File(path, "w") as file:
        file.create_dataset("obs/tdi", (1000 * limits.SAMPLES, 4), float, chunks=True)
    with pytest.raises(InputError, match="cut or decimate"):
        read_stream(path)
    with h5py.File(path, "w") as file:
        file["other"] = 1
    with pytest.raises(InputError, match="the file holds other"):
        read_stream(path)


FREQUENCIES = np.geomspace(1e-5, 0.1, 9)
PSD = 1e-40 * (1 + (1e-3 / FREQUENCIES) ** 4)


@pytest.mark.parametrize(
    "text",
    [
        table("f,psd", (FREQUENCIES, PSD)),
        table("", (FREQUENCIES, PSD)).replace(",", " "),
        table("# f S_n\n0,inf", (FREQUENCIES, PSD)),
        table("PSD,Frequency (mHz)", (PSD[::-1], 1e3 * FREQUENCIES[::-1])),
        table("frequency,asd", (FREQUENCIES, PSD**0.5)),
        table("f,A,E", (FREQUENCIES, PSD, PSD)),
    ],
    ids=range(6),
)
def test_a_psd_as_people_save_it(saved, text):
    np.testing.assert_allclose(read_psd(saved(text)), (FREQUENCIES, PSD), rtol=1e-14)


@pytest.mark.parametrize("decimal", [".", ","])
def test_numbers_beside_text_keep_every_digit(saved, decimal):
    text = table("f,psd\n0,#DIV/0!", (FREQUENCIES, PSD)).replace(",", ";").replace(".", decimal)
    np.testing.assert_array_equal(read_psd(saved(text)), (FREQUENCIES, PSD))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("f,psd\n1,2\n#VALUE!,#VALUE!\n2,3\n", "line 3: the frequency is not a number"),
        (table("f,S", (FREQUENCIES, -PSD)), "line 2: the PSD is not a number above zero"),
        (table("f,S", (FREQUENCIES, PSD**0.5)), "look like an amplitude spectrum"),
        (table("f,A,E", (FREQUENCIES, PSD, 2 * PSD)), "One curve serves every channel"),
        ("f,psd\nn/a,2\n1,3\n2,3\n", "line 2: the frequency is not a number"),
        ("f,psd\n1,2\n1,3\n", "line 3: this frequency comes twice"),
    ],
    ids=range(6),
)
def test_a_bad_psd_is_refused(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_psd(saved(text))
