"""The real analysis gives the same bits wherever it runs, and however often it is stopped."""

import os
import shutil

import pytest
from launching import HPCMBH, TESTS, finish, kill_all, placed, results, started, wait_until

import hpcmbh
from hpcmbh.store.tasks import TaskStore

JOB = TESTS / "small-job.yaml"


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return hpcmbh.run(JOB, tmp_path_factory.mktemp("reference"), workers=1)


# Three workers outnumber the two ladders, so four ranks split each ladder between them.
@pytest.mark.parametrize("how", ["local-2", "mpich-2", "mpich-4"])
def test_placement_does_not_change_the_results(how, reference, tmp_path):
    outcome = finish(*placed(how, HPCMBH, JOB, "-o", tmp_path))
    assert outcome.returncode == 0, outcome.stderr
    assert outcome.stdout.count("1 source found") == 1
    assert results(tmp_path) == results(reference)


def test_kills_with_changed_rank_counts_change_nothing(reference, tmp_path):
    tasks = len(TaskStore(reference))
    for how, stored in [("mpich-2", 4), ("mpich-4", tasks // 2), ("local-1", tasks)]:
        with started(*placed(how, HPCMBH, JOB, "-o", tmp_path)) as process:
            wait_until(lambda stored=stored: len(TaskStore(tmp_path)) >= stored)
            kill_all(process)
    assert results(hpcmbh.run(JOB, tmp_path, workers=1)) == results(reference)


def test_an_extended_run_is_the_run_that_asked_for_more_at_once(reference, tmp_path):
    more = {"sample.effective_samples": 1000}
    os.mkdir(extended := tmp_path / "extended")
    shutil.copy(reference / "campaign.h5", extended)
    hpcmbh.run(JOB, extended, workers=1, overrides=more)
    direct = hpcmbh.run(JOB, tmp_path / "direct", workers=1, overrides=more, until="search")
    hpcmbh.run(JOB, direct, workers=1, overrides=more)
    assert results(extended) == results(direct) != results(reference)
    assert hpcmbh.load(extended).store["posterior"]["ess"] >= 1000


def test_an_injection_campaign_does_not_depend_on_its_workers(tmp_path):
    drawn = {"data.injections": [], "data.draw": 2, "data.snr": [15, 30], "sources.dwd.count": 1}
    alone, shared = (hpcmbh.run(JOB, tmp_path / str(n), workers=n, overrides=drawn) for n in (1, 2))
    assert results(alone) == results(shared)
    assert [len(run.matches) for run in hpcmbh.load(alone).injections.values()] == [1, 1]
