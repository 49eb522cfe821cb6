"""The command line. Each command is a thin wrapper of the Python call of the same name."""

import argparse
import contextlib
import json
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import hpcmbh
from hpcmbh.errors import InputError, RunError

DONE, FAILED, BAD_INPUT, CHECK_FAILED, RESUMABLE = 0, 1, 2, 3, 75

_EXAMPLES = """examples:
  hpcmbh run case-a                     find a simulated binary, and sample its posterior
  hpcmbh run ldc --data FILE.h5         analyse a LISA Data Challenge file
  mpiexec -n 8 hpcmbh run job.yaml      the same on MPI ranks
  hpcmbh export runs/case-a -o samples.csv

exit status: 0 done, 2 bad input, 3 done but a check on the results failed,
  75 stopped early and resumable, 1 anything else"""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    options = vars(_parser().parse_args(arguments))
    status = DONE
    try:
        status = options.pop("command")(**options) or DONE
        sys.stdout.flush()
    except InputError as error:
        return _fail(error, BAD_INPUT)
    except KeyboardInterrupt as error:
        return _fail(str(error) or "stopped; run the same command to go on", RESUMABLE)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except MemoryError:
        return _fail("out of memory; `hpcmbh check` estimates what each rank needs", FAILED)
    except (RunError, OSError, ModuleNotFoundError) as error:
        return _fail(error, FAILED)
    return status


def _fail(message: object, status: int) -> int:
    print(f"hpcmbh: {message}", file=sys.stderr)
    return status


def _run(**options: Any) -> int:
    from hpcmbh.campaign.launcher import is_master
    from hpcmbh.store.files import CAMPAIGN

    folder = hpcmbh.run(**options, fork=True)
    # Of an array's parts, only the one that gathers the campaign has results to judge.
    part = options["part"] is not None
    if not is_master() or (part and not (folder / CAMPAIGN).exists()):
        return DONE
    run = hpcmbh.load(folder)
    if part and not run.finished:
        return DONE
    with contextlib.suppress(BrokenPipeError):  # the status holds even if nobody reads the summary
        _summary(run, as_json=False)
    return DONE if run.complete else CHECK_FAILED


def _submit(**options: Any) -> None:
    submission = hpcmbh.submit(**options)
    if submission.job_id is None:
        print(submission.script, end="")
    else:
        print(f"Submitted SLURM job {submission.job_id}, which runs in {submission.folder}")


def _check(**options: Any) -> None:
    print(hpcmbh.check(**options), end="")


def _simulate(**options: Any) -> None:
    stream = hpcmbh.simulate(**options)
    print(f"Wrote {stream.size:,} samples to {options['output']}", file=sys.stderr)


def _status(run: str) -> None:
    print(hpcmbh.status(run))


def _summary(run: Any, as_json: bool) -> None:
    if as_json:
        print(json.dumps(hpcmbh.summary(run), indent=1))
    else:
        from hpcmbh.results.tables import print_summary

        print_summary(hpcmbh.load(run))


def _export(run: str, injection: int | None, **options: Any) -> None:
    loaded = hpcmbh.load(run)
    print(f"Wrote {hpcmbh.export(loaded, injection=injection, **options)}", file=sys.stderr)
    for warning in (loaded if injection is None else loaded.injection(injection)).warnings:
        print(f"hpcmbh: warning: {warning}", file=sys.stderr)


def _report(**options: Any) -> None:
    print(f"Wrote {hpcmbh.report(**options)}", file=sys.stderr)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="hpcmbh",
        description="Find massive black hole binaries in LISA data, and measure them.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"hpcmbh {hpcmbh.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(function: Callable[..., int | None], purpose: str) -> argparse.ArgumentParser:
        name = function.__name__.lstrip("_")
        subparser = commands.add_parser(name, help=purpose, description=f"hpcmbh {name}: {purpose}")
        subparser.set_defaults(command=function)
        return subparser

    run = command(_run, "run a job, or resume it")
    _add_run_options(run)
    run.add_argument("--part", metavar="I/N", help="do only this share of an injection campaign")

    submit = command(_submit, "write a SLURM script for a job, and submit it")
    _add_run_options(submit, workers="workers to ask for, beside the master")
    _add_slurm_options(submit)

    _add_job_options(command(_check, "validate a job and its data, and print the resolved job"))

    simulate = command(_simulate, "write a job's simulated data")
    _add_job_options(simulate, data=False)
    _add_output(simulate, "HDF5 (.h5) or a text table (.csv, .tsv, .txt)")
    simulate.add_argument("--injection", type=int, metavar="N", help="of a campaign, from 0")

    _add_run_folder(command(_status, "show a run's progress"))

    summary = command(_summary, "print the sources found and their posteriors")
    _add_run_folder(summary)
    summary.add_argument("--json", dest="as_json", action="store_true", help="print JSON")

    export = command(_export, "write posterior samples, a sky map or the catalogue")
    _add_run_folder(export)
    _add_output(export, "samples (.csv), ArviZ (.nc), bilby (.json) or a HEALPix map (.fits)")
    export.add_argument("--source", type=int, metavar="N", help="only this source, from 0")
    export.add_argument("--injection", type=int, metavar="N", help="of a campaign, from 0")
    export.add_argument(
        "--catalogue", action="store_true", help="write the best fits as a Data Challenge CSV"
    )

    report = command(_report, "write one self-contained HTML page")
    _add_run_folder(report)
    report.add_argument("-o", "--output", metavar="FILE", help="(default: RUN/report.html)")
    _add_overwrite(report)
    report.add_argument("--injection", type=int, metavar="N", help="of a campaign, from 0")
    return parser


def _add_job_options(parser: argparse.ArgumentParser, data: bool = True) -> None:
    shipped = "case-a, case-b, two-binaries, mbhb-dwd or ldc"
    parser.add_argument("job", metavar="JOB", help=f"a YAML file, or {shipped}")
    if data:
        parser.add_argument("--data", metavar="FILE", help="analyse this, not the job's data")
    parser.add_argument("--seed", type=int, metavar="N", help="replace the job's seed")
    parser.add_argument(
        "--set",
        dest="overrides",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="replace a dotted key by a YAML value, as in search.chains=16; may be repeated",
    )


def _add_run_options(
    parser: argparse.ArgumentParser, workers: str = "local workers (default: the usable cores)"
) -> None:
    _add_job_options(parser)
    parser.add_argument(
        "-o", "--output", metavar="RUN", help="the run's folder (default: runs/JOB)"
    )
    parser.add_argument("-n", "--workers", type=int, help=workers)
    parser.add_argument("--until", choices=["search"], help="stop before sampling")


def _add_slurm_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="print the script, and do no more")
    add = parser.add_argument_group("in place of the job's slurm section").add_argument
    add("--partition", metavar="NAME")
    add("--account", metavar="NAME")
    add("--nodes", type=int, metavar="N")
    add("--tasks", type=int, metavar="N", help="MPI ranks, or the cores of each part of an array")
    add("--time", help="before each requeue, such as 12:00:00")
    add("--memory", metavar="SIZE", help="of each node, such as 16G")
    add("--setup", action="append", metavar="LINE", help="a shell line to run first; repeatable")
    add("--launcher", metavar="COMMAND", help="such as mpirun (default: srun)")
    add("--array", type=int, metavar="N", help="split an injection campaign into N jobs")
    add("--throttle", type=int, metavar="N", help="the most jobs of an array to run at once")
    add("--requeues", type=int, metavar="N", help="the most times to requeue (default: 20)")


def _add_run_folder(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run's folder")


def _add_output(parser: argparse.ArgumentParser, formats: str) -> None:
    parser.add_argument("-o", "--output", metavar="FILE", required=True, help=formats)
    _add_overwrite(parser)


def _add_overwrite(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace FILE if it exists")
