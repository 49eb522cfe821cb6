"""Job files: finding them, reading their YAML within limits, and overriding their keys."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel

from hpcmbh import limits
from hpcmbh.errors import InputError
from hpcmbh.job.section import Key, unknown

SHIPPED = Path(__file__).parent / "shipped"
_TAG = "tag:yaml.org,2002:"


class _Loader(yaml.SafeLoader):
    """YAML with today's numbers: 5e6 is one, and 12:00:00 and dates stay text.

    So does 0123, which is an account's name to one key and 123 to another.
    """

    depth = 0
    values = 0
    yaml_implicit_resolvers = {
        first: [rule for rule in rules if not rule[0].endswith(("int", "float", "timestamp"))]
        for first, rules in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        self.values += 1
        _check_size(self.depth, self.values, self.get_mark())
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


_INTEGER = re.compile(r"[-+]?(0|[1-9]\d{0,30})$")
_FLOAT = re.compile(r"[-+]?(?!0\d)(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$")
_Loader.add_implicit_resolver(_TAG + "int", _INTEGER, list("-+0123456789"))
_Loader.add_implicit_resolver(_TAG + "float", _FLOAT, list("-+.0123456789"))
_Loader.add_constructor(_TAG + "int", lambda _, node: int(node.value))


@dataclass
class Draft:
    """A job as it was typed, with where each key came from."""

    name: str
    folder: Path
    content: dict[str, Any]
    origins: dict[Key, str] = field(default_factory=dict)

    def origin(self, key: Key) -> str:
        """Return the file and line, or the option, that gave ``key`` or its nearest parent."""
        parents = (key[:length] for length in range(len(key), 0, -1))
        return next((self.origins[k] for k in parents if k in self.origins), self.name)

    def put(self, key: Key, value: Any, origin: str) -> None:
        """Replace the value at ``key``, making the mappings on the way to it."""
        self.content = _replaced(self.content, key, value, origin)
        self.origins = {k: v for k, v in self.origins.items() if k[: len(key)] != key}
        for length in range(1, len(key)):
            self.origins.setdefault(key[:length], origin)
        self.origins[key] = origin


def _replaced(parent: Any, key: Key, value: Any, origin: str) -> Any:
    """Copy along the way, so that neither the caller's mapping nor a YAML alias is changed."""
    if not key:
        return value
    first, rest = key[0], key[1:]
    if isinstance(parent, list | tuple):
        if not isinstance(first, int) or first >= len(parent):
            raise InputError(f"{origin}: that list has {len(parent)} entries, numbered from 0")
        return [
            *parent[:first],
            _replaced(parent[first], rest, value, origin),
            *parent[first + 1 :],
        ]
    if parent is not None and not isinstance(parent, Mapping):
        raise InputError(f"{origin}: '{parent}' has no key '{first}'; set all of it at once")
    parent = parent or {}
    return {**parent, first: _replaced(parent.get(first), rest, value, origin)}


def shipped_jobs() -> list[str]:
    """Return the names of the jobs that come with hpcmbh."""
    return sorted(path.stem for path in SHIPPED.glob("*.yaml"))


def load_draft(job: str | Path | Mapping[str, Any] | BaseModel) -> Draft:
    """Read a job from a YAML file, by a shipped job's name, or from a mapping."""
    if isinstance(job, BaseModel):
        job = job.model_dump(mode="json")
    if isinstance(job, Mapping):
        return Draft("the job", Path(), dict(job))
    name, path = str(job), Path(job).expanduser()
    try:
        if name in shipped_jobs() and not path.is_file():
            path = SHIPPED / f"{name}.yaml"
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(limits.JOB_BYTES + 1)
    except OSError as error:
        hint = unknown("shipped job", name, shipped_jobs())
        raise InputError(
            f"{name}: cannot read this job file ({error.strerror}), and {hint}"
        ) from None
    if len(text) > limits.JOB_BYTES:
        raise InputError(
            f"{name}: a job is at most {limits.JOB_BYTES:,} bytes; is this a data file?"
        )
    # YAML takes neither tabs nor no-break spaces. Two columns line up under a list's "- ".
    spaced = text.expandtabs(2).replace("\N{NO-BREAK SPACE}", " ")
    content, lines = parse_yaml(spaced, name)
    if not isinstance(content, dict):
        raise InputError(f"{name}: a job is lines of 'key: value', such as 'data: observed.csv'")
    return Draft(name, path.parent, content, {k: f"{name}, line {n}" for k, n in lines.items()})


def parse_override(text: str) -> tuple[Key, Any]:
    """Read ``dotted.key=YAML value``."""
    dotted, equals, value = text.partition("=")
    parts = dotted.strip().split(".")
    if not equals or not all(parts) or len(parts) > limits.JOB_DEPTH:
        raise InputError(f"--set {text}: write KEY=VALUE, such as search.chains=16")
    key = tuple(int(part) if part.isdecimal() else part for part in parts)
    return key, parse_yaml(value, f"--set {dotted}")[0]


def parse_yaml(text: str, name: str) -> tuple[Any, dict[Key, int]]:
    """Return a YAML document's content, and the line of each key."""
    try:
        loader = _Loader(text)
        root = loader.get_single_node()
        if root is None:
            return None, {}
        lines, characters = {}, 0
        for count, (key, mark, node) in enumerate(_walk(root, ())):
            characters += len(str(key[-1]))
            characters += len(node.value) if isinstance(node, yaml.ScalarNode) else 0
            _check_size(len(key), 2 * count, mark, characters)
            lines[key] = mark.line + 1
        return loader.construct_document(root), lines
    except yaml.MarkedYAMLError as error:
        place = error.problem_mark or error.context_mark
        where = f"{name}, line {place.line + 1}" if place else name
        if isinstance(error, yaml.scanner.ScannerError | yaml.parser.ParserError):
            since = f", from line {error.context_mark.line + 1} on" if error.context_mark else ""
            error.problem = f"{error.problem}; check the indentation, colons and brackets{since}"
        raise InputError(f"{where}: {error.problem}") from None
    except yaml.YAMLError:
        raise InputError(f"{name}: this is not UTF-8 text; save the job as UTF-8") from None
    except (ValueError, KeyError, AttributeError) as error:
        raise InputError(
            f"{name}: a value does not fit its tag ({error}); remove the tag"
        ) from None


def _walk(node: yaml.Node, key: Key) -> Iterator[tuple[Key, Any, yaml.Node]]:
    """Visit every value as if aliases were written out, and refuse a key that comes twice."""
    if isinstance(node, yaml.SequenceNode):
        children = [(index, item, item) for index, item in enumerate(node.value)]
    elif isinstance(node, yaml.MappingNode):
        children = [(label.value, label, item) for label, item in node.value]
    else:
        return
    seen: dict[str | int, int] = {}
    for name, label, item in children:
        if not isinstance(name, str | int):
            raise yaml.MarkedYAMLError(problem="a key is one word", problem_mark=label.start_mark)
        if name in seen:
            problem = f"the key '{name}' is also on line {seen[name]}; keep one of the two"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=label.start_mark)
        seen[name] = label.start_mark.line + 1
        yield (*key, name), label.start_mark, item
        yield from _walk(item, (*key, name))


def _check_size(depth: int, values: int, mark: Any, characters: int = 0) -> None:
    if depth > limits.JOB_DEPTH or values > limits.JOB_VALUES or characters > limits.JOB_BYTES:
        raise yaml.MarkedYAMLError(
            problem=f"a job nests at most {limits.JOB_DEPTH} deep and holds at most "
            f"{limits.JOB_VALUES:,} keys and values, in {limits.JOB_BYTES:,} characters, with its "
            "aliases written out; shorten it",
            problem_mark=mark,
        )


def to_yaml(job: BaseModel) -> str:
    """Write a resolved job as a file that gives the same job again."""
    content = job.model_dump(exclude_none=True, mode="json")
    return yaml.dump(content, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100)


class _Dumper(yaml.SafeDumper):
    """Quotes whatever `_Loader` would not read as text, and keeps a range on one line."""

    yaml_implicit_resolvers = _Loader.yaml_implicit_resolvers

    def represent_list(self, data: Any) -> yaml.SequenceNode:
        numeric = all(isinstance(item, int | float) for item in data)
        return self.represent_sequence(_TAG + "seq", data, flow_style=numeric)


_Dumper.add_representer(list, _Dumper.represent_list)
