"""From what the user typed to a complete, checked job and its data."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from hpcmbh.data.files import read_psd
from hpcmbh.data.files.streams import read_recording
from hpcmbh.data.stream import Stream
from hpcmbh.errors import InputError
from hpcmbh.job.consistency import check_consistency
from hpcmbh.job.defaults import fill_defaults
from hpcmbh.job.loader import Draft, load_draft, parse_override
from hpcmbh.job.recording import stream_of
from hpcmbh.job.schema import DATA_FORMS, NAMED_CURVES, Job, Noise
from hpcmbh.job.section import Key, Mistake, unknown
from hpcmbh.physics.registry import CHANNELS

JobSource = str | Path | Mapping[str, Any] | Job
"""A YAML file, a shipped job's name, a mapping with the file's keys, or a `Job`."""
Overrides = Iterable[str] | Mapping[str, Any]
"""Texts such as ``"search.chains=16"``, or a mapping such as ``{"search.chains": 16}``."""

_SHOWN_MISTAKES = 10


def resolve(
    job: JobSource,
    *,
    data: str | Path | None = None,
    seed: int | None = None,
    overrides: Overrides = (),
) -> tuple[Job, Stream | None]:
    """Return the job with every default filled in, and its data unless it simulates them.

    Raises `InputError`, naming the place and the remedy, if the job cannot be run.
    """
    draft = load_draft(job)
    _override(draft, data, seed, overrides)
    try:
        parsed = Job.model_validate(draft.content)
        stream = _read_files(parsed, draft)
        fill_defaults(parsed, stream)
        check_consistency(parsed, stream)
        _check_generation(parsed, stream)
        return Job.model_validate(parsed.model_dump()), stream
    except ValidationError as error:
        mistakes = [_as_mistake(details) for details in error.errors()[:_SHOWN_MISTAKES]]
    except Mistake as mistake:
        mistakes = [mistake]
    raise InputError("\n".join(_describe(mistake, draft) for mistake in mistakes))


def _override(draft: Draft, data: str | Path | None, seed: int | None, texts: Overrides) -> None:
    if isinstance(texts, Mapping):
        changes = [(parse_override(f"{dotted}=")[0], value) for dotted, value in texts.items()]
    else:
        changes = [parse_override(text) for text in ([texts] if isinstance(texts, str) else texts)]
    for key, value in changes:
        if key[0] == "noise" and len(key) > 1:
            draft.content["noise"] = Noise.spelled_out(draft.content.get("noise"))
        draft.put(key, value, "--set")
    if data is not None:
        draft.put(("data",), Path(data), "--data")
    if seed is not None:
        draft.put(("seed",), seed, "--seed")


def _read_files(job: Job, draft: Draft) -> Stream | None:
    """Make the job's paths absolute, and read what they name."""
    if job.detector and job.detector not in CHANNELS:
        raise Mistake(("detector",), unknown("detector", job.detector, CHANNELS))
    if job.noise.file is not None:
        typed, job.noise.file = job.noise.file, _locate(job.noise.file, ("noise", "file"), draft)
        if not job.noise.file.exists():
            hint = unknown("noise curve", typed, NAMED_CURVES)
            raise Mistake(("noise",), f"there is no file {job.noise.file}, and {hint}")
        read_psd(job.noise.file)
    if not isinstance(job.data, Path):
        return None
    job.data = _locate(job.data, ("data",), draft)
    if not job.data.exists():
        raise Mistake(
            ("data",),
            f"there is no file {job.data}; a path in a job is relative to the job file, "
            "and one on the command line to the working directory",
        )
    return stream_of(job, read_recording(job.data, job.detector or None))


def _check_generation(job: Job, stream: Stream | None) -> None:
    """Refuse to assume first-generation TDI when nobody said so and the noise says otherwise."""
    if stream is None or job.detector != "lisa" or job.tdi_generation or stream.tdi_generation:
        return
    from hpcmbh.data.noise_estimate import estimate_noise, tdi_generation_of

    try:
        found = tdi_generation_of(estimate_noise(stream, around=stream.start, lines=False))
    except InputError:  # there is no noise to judge by
        return
    if found == 2:
        raise Mistake(
            ("tdi_generation",),
            "neither the job nor the file states the generation, and the noise has the shape of "
            "second-generation TDI, not the default first; write tdi_generation: 2, or 1 to insist",
        )


def _locate(path: Path, key: Key, draft: Draft) -> Path:
    folder = Path() if draft.origin(key) in ("--set", "--data") else draft.folder
    try:
        return (folder / path.expanduser()).resolve()
    except (OSError, RuntimeError, ValueError) as error:
        raise Mistake(key, f"this is not a usable path ({error})") from None


def _as_mistake(details: ErrorDetails) -> Mistake:
    key = tuple(part for part in details["loc"] if part not in (*DATA_FORMS, "parameters"))
    cause = details.get("ctx", {}).get("error")
    if isinstance(cause, Mistake):
        return Mistake(key + cause.key, str(cause))
    if cause is not None:
        return Mistake(key, str(cause))
    if details["type"] == "missing":
        remedy = (
            "give --data FILE, or describe the data in the job" if key == ("data",) else "add it"
        )
        return Mistake(key, f"this is missing; {remedy}")
    problem = details["msg"].replace("Input should", "this should")
    return Mistake(key, f"{problem}, not {str(details['input'])[:60]}")


def _describe(mistake: Mistake, draft: Draft) -> str:
    dotted = ".".join(map(str, mistake.key))
    return ": ".join(filter(None, (draft.origin(mistake.key), dotted, str(mistake))))
