"""Jobs: what they resolve to, and what is said when they cannot."""

import copy
import math

import numpy as np
import pytest
from astropy import units
from hypothesis import given, settings
from hypothesis import strategies as st

import hpcmbh
from hpcmbh import limits
from hpcmbh.data.files import write_stream
from hpcmbh.data.stream import Stream
from hpcmbh.errors import InputError
from hpcmbh.job.loader import load_draft, parse_yaml, shipped_jobs, to_yaml
from hpcmbh.job.resolve import resolve
from hpcmbh.job.schema import Job
from hpcmbh.physics.constants import YEAR
from hpcmbh.physics.units import USUAL_UNITS, to_number

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)
SIMULATED = "data: {duration: 0.1 yr}\n"
PRIOR = "sources.mbhb.prior"
INJECTION = "data.injections.0"


@pytest.fixture
def resolve_text(tmp_path):
    def resolve_text(text, **options):
        (tmp_path / "job.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
        return resolve(tmp_path / "job.yaml", **options)[0]

    return resolve_text


def write_noise(path, channels=("I", "II"), sigma=1e-20, start=0.0, generation=None):
    strain = np.random.default_rng(0).normal(0, sigma, (len(channels), 1000))
    write_stream(path, Stream(start, 10.0, channels, strain, generation))
    return path


@pytest.mark.parametrize("name", sorted(set(shipped_jobs()) - {"ldc"}))
def test_a_resolved_job_resolves_to_itself(name, resolve_text):
    job, stream = resolve(name)
    assert stream is None
    assert Job.model_validate(job.model_dump(mode="json")) == job
    assert resolve_text(to_yaml(job)) == job


@pytest.mark.parametrize(
    ("name", "chirp_mass", "rest_masses", "redshift"),
    [("case-a", 3684931.704642573, (5e5, 3e5), 10), ("case-b", 917744.4289624634, (1e6, 2e5), 1.5)],
)
def test_shipped_cases_are_the_papers_rest_frame_sources(name, chirp_mass, rest_masses, redshift):
    shipped = resolve(name)[0].data.injections[0].parameters
    assert shipped["chirp_mass"] == pytest.approx(chirp_mass, rel=1e-12)
    changes = dict(zip(("mass_1", "mass_2"), rest_masses, strict=True))
    changes |= {"redshift": redshift, "luminosity_distance": None}
    job, _ = resolve(name, overrides={f"{INJECTION}.{k}": v for k, v in changes.items()})
    assert job.data.injections[0].parameters == pytest.approx(shipped, rel=1e-6)


@pytest.mark.parametrize(
    ("channels", "sigma", "detector", "curve", "waveform"),
    [
        (("I", "II"), 1e-20, "lisa-2007", "lisa-2007", "pn2"),
        (("I",), 1e-3, "michelson", "white", "newtonian"),
        (("A", "E"), 1e-20, "lisa", "estimate", "phenomd"),
    ],
)
def test_one_line_is_a_job(tmp_path, resolve_text, channels, sigma, detector, curve, waveform):
    write_noise(tmp_path / "observed.csv", channels, sigma, start=5e6)
    job = resolve_text("data: observed.csv")
    assert (job.detector, job.noise.curve, job.sources.mbhb.waveform) == (detector, curve, waveform)
    first, last = job.sources.mbhb.prior["coalescence_time"]
    assert first == 5e6 and last >= 5e6 + 1e4
    assert job.sources.mbhb.count[0] == 0 < job.sources.mbhb.count[1]
    if curve == "white":
        assert (job.noise.level, job.noise.sigma) == ("sampled", sigma)


def test_command_line_paths_are_relative_to_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_noise(tmp_path / "tdi.h5", ("A", "E"), generation=2)
    for options in ({"data": "tdi.h5"}, {"overrides": ["data=tdi.h5"]}):
        job, stream = resolve("ldc", **options)
        assert (job.data, job.tdi_generation, stream.size) == (tmp_path / "tdi.h5", 2, 1000)
    with pytest.raises(InputError, match="says that it is generation 2"):
        resolve("ldc", data="tdi.h5", overrides=["tdi_generation=1"])
    with pytest.raises(InputError, match="give --data FILE"):
        resolve("ldc")


def test_overrides_leave_the_callers_mapping_alone():
    mapping = load_draft("case-a").content
    before = copy.deepcopy(mapping)
    changes = ["search.chains=2e1", "noise.level=sampled", f"{INJECTION}.luminosity_distance=9 Gpc"]
    job, _ = resolve(mapping, seed=7, overrides=changes)
    assert (job.seed, job.search.chains, job.noise.level) == (7, 20, "sampled")
    assert job.data.injections[0].parameters["luminosity_distance"] == 9000
    assert mapping == before


def test_the_default_cadence_resolves_the_lightest_merger():
    assert resolve("case-a", overrides=["data.cadence="])[0].data.cadence == 600
    assert resolve("case-b", overrides=["data.cadence="])[0].data.cadence == 120


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("search.chain=3", "search.chain: unknown key 'chain'; did you mean 'chains'"),
        ("search.chains=0", "search.chains: this should be greater than or equal to 1, not 0"),
        ("search.chains=yes", "not a yes or a no"),
        ("search.annealing=fast", "'frequency' or 'simulated'"),
        ("search=fast", "write a mapping here"),
        ("search", "write KEY=VALUE"),
        ("seed.x=1", "has no key 'x'"),
        ("detector=lisa2007", "did you mean 'lisa-2007'"),
        ("noise=sangira", "did you mean 'sangria'"),
        ("noise=sangria", "does not describe the detector lisa-2007"),
        ("noise=estimate", "needs a known curve"),
        ("noise=white", "would hide any pn2 source"),
        ("tdi_generation=2", "has no TDI"),
        ("sources.mbhb.waveform=phenomd", "has no mbhb waveform 'phenomd'"),
        ("sources.mbhb.count=[3, 0]", r"reversed; write \[0, 3\]"),
        ("sources.mbhb.count=1.5", "whole number"),
        ("sources.mbhb.count=0", "nothing to fit"),
        (f"sources.mbhb.count={limits.SOURCES + 1}", "within 0 to 1000"),
        (f"sample.rungs={limits.RUNGS + 1}", "less than or equal to 128"),
        (f"data.draw={limits.INJECTIONS + 1}", "less than or equal to 1000000"),
        ("data.draw=3", "draws its own sources"),
        ("data.duration=0.5", "for years, write 0.5 yr"),
        ("data.duration=1e9 yr", "samples; keep that within"),
        ("data.cadence=2000", "would alias"),
        (f"{PRIOR}.total_mas=[1e6, 1e7]", "did you mean 'total_mass'"),
        (f"{PRIOR}.total_mass=[5e7, 5e6]", "reversed"),
        (f"{PRIOR}.total_mass=[-1, 5e6]", "unphysical"),
        (f"{PRIOR}.total_mass=5e6", r"\[low, high\]"),
        (f"{PRIOR}.total_mass=[5e6, 5e6]", "empty"),
        (f"{PRIOR}.total_mass=[5e6, .inf]", "not a finite number"),
        (f"{PRIOR}.total_mass=[1e6 Mpc, 5e7]", "wrong kind of unit"),
        (f"{PRIOR}.chirp_mass=[1e6, 5e7]", "not both"),
        (f"{PRIOR}.mass_ratio=[1, 5]", "write 0.2 for five to one"),
        (f"{PRIOR}.chi_1=[0, 1]", "pn2 takes no chi_1"),
        (f"{PRIOR}.inclination=[0, 1]", "whole range"),
        (f"{PRIOR}.coalescence_time=[0.25, 0.75]", "for years, write 0.5 yr"),
        (f"{PRIOR}.coalescence_time=[1 yr, 2 eons]", "not a known unit"),
        ("sources.dwd.prior.frequency=[1 mHz, 3 mHz]", "would alias"),
        (f"{INJECTION}.mass_2=6e6", "mass_1 is the heavier"),
        (f"{INJECTION}.total_mass=6e6", "give mass_1 and mass_2"),
        (f"{INJECTION}.redshift=3", "rest-frame masses with redshift"),
        (f"{INJECTION}.inclination=", "also needs inclination"),
        (f"{INJECTION}.ecliptic_latitude=30", "write 30 deg"),
        ("data.injections.1.psi=0", "has 1 entries"),
    ],
)
def test_a_bad_value_is_refused_with_its_remedy(change, message):
    with pytest.raises(InputError, match=message):
        resolve("case-a", overrides=[change])


def alias_bomb():
    levels = [f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 10)}]" for n in range(9)]
    return "\n".join(["a0: &a0 1", *levels])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SIMULATED + "sample:\n  rung: 3", r"job.yaml, line 3: sample.rung: .*'rungs'"),
        (SIMULATED + "seed: 1\nseed: 2", "line 3: the key 'seed' is also on line 2"),
        (SIMULATED + "search:\n  chains: 2\n annealing: x", "line 4: .*check the indentation"),
        (SIMULATED + "seed: !!python/object/apply:os.getpid []", "line 2: could not determine"),
        ("data: missing.csv", "line 1: data: there is no file"),
        ("", "lines of 'key: value'"),
        (SIMULATED.encode("utf-16"), "save the job as UTF-8"),
        ("seed: " + "[" * 5000, "nests at most 16 deep"),
        ("seed: &a [*a]", "nests at most 16 deep"),
        (alias_bomb(), "aliases written out"),
        ("#" * (limits.JOB_BYTES + 1), "at most 1,000,000 bytes"),
    ],
    ids=range(11),
)
def test_a_bad_file_is_refused_at_its_line(resolve_text, text, message):
    with pytest.raises(InputError, match=message):
        resolve_text(text)


def test_a_job_as_an_editor_saves_it(resolve_text):
    text = SIMULATED + "# Poincaré\n\nsearch:\n  chains: 3\n"
    clean = resolve_text(text)
    assert resolve_text(text.replace("\n", "\r\n").encode("utf-8-sig")) == clean
    assert resolve_text(text.replace("  ", "\t").encode("cp1252")) == clean


def test_numbers_and_text_are_told_apart():
    values, _ = parse_yaml("[5e6, 1E-3, 010, 1_000, 12:00:00, 2030-01-01]", "text")
    assert values == [5e6, 1e-3, "010", "1_000", "12:00:00", "2030-01-01"]


def test_units_agree_with_astropy():
    for unit, factors in USUAL_UNITS.items():
        for name, factor in factors.items():
            assert factor == pytest.approx(units.Unit(name).to(unit), rel=1e-15)
    assert to_number("2 years", "s") == to_number(2 * units.yr, "s") == 2 * YEAR
    assert to_number("3kpc", "Mpc") == pytest.approx(3e-3)
    assert to_number("1 mHz/yr", "Hz/s") == pytest.approx(1e-3 / YEAR)


@seeded
@given(st.floats(1e6, 1e8), st.floats(0.01, 1))
def test_every_way_to_give_masses_is_the_same_source(heavier, ratio):
    lighter = heavier * ratio
    chirp_mass = (heavier * lighter) ** 0.6 / (heavier + lighter) ** 0.2
    for masses in (
        {"mass_1": heavier, "mass_2": lighter},
        {"total_mass": heavier + lighter, "mass_ratio": ratio},
        {"chirp_mass": chirp_mass, "mass_ratio": ratio},
    ):
        masses = {"mass_1": None, "mass_2": None} | masses
        job, _ = resolve("case-b", overrides={f"{INJECTION}.{k}": v for k, v in masses.items()})
        found = job.data.injections[0].parameters
        assert (found["chirp_mass"], found["mass_ratio"]) == pytest.approx((chirp_mass, ratio))


def dotted_keys(value, key=()):
    if isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield ".".join(map(str, (*key, name)))
            yield from dotted_keys(item, (*key, name))


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8)
ANYTHING = st.recursive(
    SCALARS | st.sampled_from(["1 yr", "lisa", "white", "dwd", "newtonian", "file", 1, 1e6]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner),
    max_leaves=4,
)
CASE_A = resolve("case-a")[0].model_dump(mode="json")


@settings(seeded, max_examples=600)
@given(st.sampled_from(list(dotted_keys(CASE_A))), ANYTHING)
def test_any_value_at_any_key_is_refused_or_round_trips(key, value):
    try:
        job, _ = resolve(CASE_A, overrides={key: value})
    except InputError as error:
        assert "\n" not in str(error).partition(": ")[0]
        return
    assert resolve(parse_yaml(to_yaml(job), "job")[0])[0] == job
    for population in (job.sources.mbhb, job.sources.dwd):
        assert all(-math.inf < low < high < math.inf for low, high in population.prior.values())


def test_second_generation_noise_is_not_taken_for_the_first(tmp_path):
    made = {"detector": "lisa", "tdi_generation": 2, "data": {"duration": "5 d", "cadence": 10}}
    path = tmp_path / "tdi.csv"
    hpcmbh.simulate(made, path)  # a table has nowhere to state its generation
    with pytest.raises(InputError, match="tdi_generation: 2"):
        resolve("ldc", data=path)
    assert resolve("ldc", data=path, overrides=["tdi_generation=2"])[0].tdi_generation == 2
    hpcmbh.simulate(made | {"tdi_generation": 1}, path, overwrite=True)
    assert resolve("ldc", data=path)[0].tdi_generation is None


def test_a_leading_zero_is_kept_in_text_and_dropped_from_numbers(tmp_path):
    (path := tmp_path / "job.yaml").write_text(
        "seed: 010\ntdi_generation: 02\ndata: {duration: 0864000, cadence: 015.0}\n"
        "sources: {mbhb: {count: 01}}\nsample: {r_hat: 01.5}\nslurm: {account: 0123, nodes: 08}"
    )
    job = resolve(path, overrides=["slurm.partition=007"])[0]
    assert (job.slurm.account, job.slurm.partition, job.slurm.nodes) == ("0123", "007", 8)
    assert (job.seed, job.tdi_generation, job.sample.r_hat) == (10, 2, 1.5)
    assert (job.data.duration, job.data.cadence, job.sources.mbhb.count) == (864000, 15, (1, 1))
    path.write_text(to_yaml(job))
    assert resolve(path)[0] == job


@pytest.mark.parametrize("use", ["*long", "{*long : 1}"])
def test_aliased_text_counts_against_the_size_of_a_job(use):
    def text(copies):
        return f"[&long {'x' * (limits.JOB_BYTES // 10)}, {', '.join([use] * copies)}]"

    assert len(parse_yaml(text(8), "job")[0]) == 9
    with pytest.raises(InputError, match="1,000,000 characters, with its aliases written out"):
        parse_yaml(text(10), "job")
