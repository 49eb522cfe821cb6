"""Run folders, extension and injection campaigns, in this process and with the toy analysis."""

import dataclasses
import os
import shutil
import signal
from contextlib import nullcontext

import numpy as np
import pytest
import toy
from launching import results

import hpcmbh
from hpcmbh.campaign import conduct, injections, run, status
from hpcmbh.campaign.folder import manifest_of
from hpcmbh.errors import InputError, Interrupted, RunError
from hpcmbh.job.resolve import resolve
from hpcmbh.physics import registry
from hpcmbh.store.reader import open_campaign


@pytest.fixture(autouse=True)
def toy_job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(conduct, "science", toy.science)
    monkeypatch.setattr(run, "PRELOADED", "toy")
    monkeypatch.setenv("TOY_LOG", str(tmp_path / "log"))
    monkeypatch.setitem(toy.FAULTS, "signal", lambda: os.kill(os.getpid(), signal.SIGUSR1))
    (tmp_path / "job.yaml").write_text(toy.JOB)


def go(folder, *overrides, fault="", workers=1, **options):
    """Run the toy job, and return the tasks that it computed."""
    with open("log", "w+") as log, pytest.MonkeyPatch.context() as patch:
        patch.setenv("TOY_FAULT", fault)
        run.run("job.yaml", folder, workers=workers, overrides=overrides, **options)
        return [line.split()[0] for line in log]


def test_the_store_says_what_made_it():
    root = open_campaign(run.run("job.yaml", workers=1, seed=7))
    assert os.path.exists("runs/job/campaign.h5")
    assert (root["format_version"], root["seed"], root["complete"]) == (2, 7, True)
    assert root["versions"]["numpy"] == np.__version__
    assert root["truth"]["0"]["parameters"]["psi"] == root["data"]["strain"][0, 0]
    assert root["cost"]["cpu_seconds"] > 0
    assert "finished" in str(status.status("runs/job"))


def test_a_finished_run_goes_on_and_is_extended_from_its_one_file():
    assert len(go("run", until="search")) == 6
    assert open_campaign("run")["complete"] and "posterior" not in open_campaign("run")
    assert go("run") == [f"set-0/round-{n}" for n in range(4)]
    assert go("run", "slurm.nodes=3") == go("run", until="search") == []
    assert "posterior" in open_campaign("run")

    os.mkdir("copy")
    shutil.copy("run/campaign.h5", "copy")
    larger = ("search.chains=7", "sample.effective_samples=60")
    with pytest.raises(Interrupted):
        go("copy", *larger, fault="signal:set-0/round-5")
    assert not open_campaign("copy")["complete"] and status.status("copy").state == "stopped"
    assert go("copy", *larger) == ["set-0/round-5"]
    go("direct", *larger)
    assert results("copy") == results("direct")


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        ("seed=2", "seed: 1 there, 2 here"),
        ("search.chains=2", "search.chains: 6 there, 2 here"),
        ("data.draw=2", "data.draw: 0 there, 2 here"),
        (
            "sources.mbhb.prior.mass_ratio=[0.5, 1]",
            r"prior.mass_ratio: .* there, \[0.5, 1.0\] here",
        ),
    ],
)
def test_another_job_is_refused_with_the_difference(change, shown, tmp_path):
    go("run")
    before = {path: path.read_bytes() for path in tmp_path.glob("run/*.*")}
    with pytest.raises(InputError, match=shown):
        go("run", change)
    assert before == {path: path.read_bytes() for path in tmp_path.glob("run/*.*")}


def test_data_count_by_their_contents():
    table = np.column_stack(
        [1000.0 * np.arange(1000), *np.random.default_rng(1).normal(size=(2, 1000))]
    )
    table[:, 1:] *= 1e-20
    np.savetxt("a.txt", table, header="t I II", comments="")
    go("run", data="a.txt")
    os.rename("a.txt", "moved.txt")
    assert go("run", data="moved.txt") == []
    table[5, 1] *= 2
    np.savetxt("moved.txt", table, header="t I II", comments="")
    with pytest.raises(InputError, match="data: contents .* there"):
        go("run", data="moved.txt")


def test_the_t_channel_counts_too():
    columns = np.random.default_rng(1).normal(0, 1e-21, (3, 1000))
    for scale, outcome in [(1, nullcontext()), (2, pytest.raises(InputError, match="channel T"))]:
        table = np.column_stack([100.0 * np.arange(1000), *columns[:2], scale * columns[2]])
        np.savetxt("tdi.txt", table, header="t A E T", comments="")
        with outcome:
            go("run", "tdi_generation=1", "noise=sangria", data="tdi.txt")


def test_an_optional_key_that_is_unset_makes_no_other_job():
    manifest = manifest_of(resolve("job.yaml")[0], None, None)
    newer = dataclasses.replace(manifest, job={**manifest.job, "later": None})
    assert manifest.covers(newer) and newer.covers(manifest) and manifest.stamp == newer.stamp


@pytest.mark.parametrize("draw", ["data.draw=0", "data.draw=2"])
def test_after_a_search_the_sampler_may_be_set_in_any_way(draw):
    changes = (draw, "sample.effective_samples=20", "sample.r_hat=1.5", "sample.rungs=3")
    go("run", draw, until="search")
    assert go("run", *changes, until="search") == [] and open_campaign("run")["complete"]
    go("run", *changes)
    go("direct", *changes)
    assert results("run") == results("direct")
    with pytest.raises(InputError, match="effective_samples: 20 there, 10 here"):
        go("run", *changes, "sample.effective_samples=10")


@pytest.mark.parametrize("searched_first", [False, True])
def test_once_sampling_has_begun_its_ladders_are_fixed(searched_first):
    if searched_first:
        go("run", until="search")
    with pytest.raises(Interrupted):
        go("run", "sample.rungs=3", fault="signal:set-0/round-2")
    go("run", "sample.rungs=3", until="search")
    with pytest.raises(InputError, match="rungs: 3 there, 2 here"):
        go("run")
    assert go("run", "sample.rungs=3", "sample.effective_samples=30") == ["set-0/round-2"]


def test_tasks_that_have_lost_their_manifest_serve_their_own_job_alone():
    with pytest.raises(Interrupted):
        go("run", fault="signal:set-0/round-2")
    os.remove("run/manifest.json")
    with pytest.raises(InputError, match="segment-.* holds tasks of another job"):
        go("run", "seed=2")
    assert go("run") == ["set-0/round-2", "set-0/round-3"]


def test_an_edited_waveform_is_another_job(monkeypatch):
    def register(helper, **facts):
        def follow(coefficients, time):
            return helper(time)

        own = dataclasses.replace(registry.PN2, name="own", follow=follow, **facts)
        monkeypatch.setattr(registry, "WAVEFORMS", [registry.MONOCHROMATIC, own])

    register(lambda time: 2 * time)
    go("run", "sources.mbhb.waveform=own")
    register(lambda time: 2 * time)
    assert go("run", "sources.mbhb.waveform=own") == []
    for helper, facts in [
        (lambda time: 3 * time, {}),
        (lambda time: 2 * time, {"phase_factor": 3}),
    ]:
        register(helper, **facts)
        with pytest.raises(InputError, match="your own waveforms: code .* there, code .* here"):
            go("run", "sources.mbhb.waveform=own")


def test_a_noise_file_counts_by_its_contents():
    for level in (1e-40, 2e-40):
        np.savetxt("psd.txt", [[1e-7, level], [1e-3, level], [1.0, level]])
        with (
            pytest.raises(InputError, match="noise.file: contents")
            if level > 1e-40
            else nullcontext()
        ):
            go("run", "noise=psd.txt")


def test_bad_input_leaves_the_folder_to_the_corrected_job():
    for options in ({"workers": 0}, {"until": "dawn"}, {"part": "2/2"}, {"part": "0/2"}):
        with pytest.raises(InputError):
            go("run", **options)
    with pytest.raises(InputError, match="job.yaml is a file"):
        go("job.yaml/run")
    assert not os.path.exists("run")
    with pytest.raises(InputError, match="contradict"):
        go("run", fault="refuse:set-0/chain-3")
    assert len(go("run", "seed=2")) == 10


def test_a_damaged_segment_is_recomputed(tmp_path, capsys):
    with pytest.raises(ZeroDivisionError):
        go("run", fault="raise:set-0/round-0")
    assert status.status("run").state == "failed"
    segment = sorted(tmp_path.glob("run/segments/*"))[3]
    octets = bytearray(segment.read_bytes())
    octets[len(octets) // 2] ^= 1
    segment.write_bytes(octets)
    assert go("run")[:2] == ["set-0/chain-2", "set-0/round-0"]
    assert f"{segment.name} is damaged" in capsys.readouterr().err
    go("direct")
    assert results("run") == results("direct")


def test_a_failed_injection_is_recorded_and_retried():
    with pytest.raises(RunError, match="1 of 3 injections failed.*number 1.*ZeroDivisionError"):
        go("run", "data.draw=3", fault="raise:set-1/round-2")
    root = open_campaign("run")
    assert (list(root["injections"]), list(root["failures"])) == (["0", "2"], ["1"])
    assert not root["complete"] and "chains" not in root["injections"]["0"]["search"]
    assert {task[:5] for task in go("run", "data.draw=4")} == {"set-1", "set-3"}
    go("direct", "data.draw=4", workers=2)
    assert results("run") == results("direct")


def test_an_interrupted_injection_resumes_where_it_was():
    with pytest.raises(Interrupted):
        go("run", "data.draw=2", fault="signal:set-1/round-2")
    assert list(open_campaign("run")["injections"]) == ["0"]
    assert status.status("run").injections == (1, 2)
    assert go("run", "data.draw=2") == ["set-1/round-2", "set-1/round-3"]
    go("direct", "data.draw=2")
    assert results("run") == results("direct")


def test_an_injection_that_kills_its_worker_keeps_its_checkpoints_and_goes_last(monkeypatch):
    monkeypatch.setattr(injections, "CHECKPOINT_INTERVAL", 0)
    with pytest.raises(RunError, match="died .* in task injection-0"):
        go(
            "run",
            "data.draw=40",
            "sample.effective_samples=10",
            fault="die:set-0/round-0",
            workers=2,
        )
    tasks = go("run", "data.draw=40", "sample.effective_samples=10")
    assert [task for task in tasks if task.startswith("set-0/")] == [tasks[-1]]


def test_a_longer_posterior_replaces_each_injection(tmp_path):
    go("run", "data.draw=2", until="search")
    go("run", "data.draw=2")
    go("run", "data.draw=2", "sample.effective_samples=50")
    go("direct", "data.draw=2", "sample.effective_samples=50")
    assert results("run") == results("direct")
    assert len(conduct.TaskStore(tmp_path / "run")) == 2


def test_the_last_part_gathers_an_array(tmp_path):
    go("run", "data.draw=2")
    assert {task[:5] for task in go("run", "data.draw=6", part="1/2")} == {"set-3", "set-5"}
    assert status.status("run").injections == (4, 6) and not open_campaign("run")["complete"]
    assert {task[:5] for task in go("run", "data.draw=6", part="0/2")} == {"set-2", "set-4"}
    go("direct", "data.draw=6")
    assert results("run") == results("direct")
    assert not list(tmp_path.glob("run/parts/*"))


def test_a_part_that_is_stopped_while_gathering_gathers_when_requeued(monkeypatch):
    go("run", "data.draw=2", part="0/2")
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(conduct, "_versions", lambda: toy.FAULTS["signal"]() or {})
        go("run", "data.draw=2", part="1/2")
    assert go("run", "data.draw=2", part="1/2") == []
    assert open_campaign("run")["complete"]


def test_another_version_does_not_reuse_the_tasks(monkeypatch):
    go("run", until="search")
    monkeypatch.setattr("hpcmbh.__version__", "99")
    with pytest.raises(InputError, match="on which hpcmbh 99 cannot build"):
        go("run")


@pytest.mark.parametrize("version", [hpcmbh.__version__, "99"])
def test_running_a_finished_job_again_checks_its_whole_store(version, monkeypatch):
    go("run")
    with open("run/campaign.h5", "r+b") as file:
        at = file.read().index(open_campaign("run")["data"]["strain"].tobytes()) + 8000
        os.pwrite(file.fileno(), bytes(8), at)
    monkeypatch.setattr("hpcmbh.__version__", version)
    with pytest.raises(InputError, match="campaign.h5 is damaged"):
        go("run")


def test_a_waveform_that_the_user_registered_reaches_the_workers(monkeypatch):
    own = dataclasses.replace(registry.find_waveform("mbhb", "pn2", "lisa-2007"), name="own")
    monkeypatch.setattr(registry, "WAVEFORMS", [*registry.WAVEFORMS, own])

    def analyse(job, stream, runner, until):
        return {
            "name": registry.find_waveform("mbhb", job.sources.mbhb.waveform, job.detector).name
        }

    monkeypatch.setattr(
        conduct, "science", lambda: injections.Pipeline(toy.simulate, analyse, None)
    )
    go("run", "data.draw=1", "sources.mbhb.waveform=own", workers=2)
    assert open_campaign("run")["injections"]["0"]["name"] == "own"
