"""The compile cache never gives stale code, and needs neither locks nor the right to write."""

import ctypes
import fcntl
import importlib
import pickle
import sys
from collections import namedtuple
from pathlib import Path

import cloudpickle
import numba
import numpy as np
import pytest
from launching import TESTS, finish
from mock_flock import flock_that_is
from numba.core import event

from hpcmbh import compiled, compiled_cache
from hpcmbh.errors import InputError

SIGNATURE = numba.float64(numba.float64)
FILES = {
    "plug_far": """
import numba
import numpy as np
SCALE = 2.0
TABLE = np.array([0.0, 10.0])
@numba.njit
def deep(x, shift=0.0):
    return SCALE * x + shift
""",
    "plug_near": """
import numba.extending
import plug_far
@numba.njit(cache=True)
def helper(x):
    return plug_far.deep(x) + plug_far.TABLE[1]
OFFSET = 100.0
@numba.extending.register_jitable
def plain(x):
    return OFFSET
def stub(x):
    pass
@numba.extending.overload(stub)
def _stub(x):
    return lambda x: 1000.0
""",
    "plug_kernel": """
from plug_near import helper, plain, stub
def make(factor):
    def kernel(x):
        return factor * (helper(x) + plain(x) + stub(x))
    return kernel
kernel = make(1.0)
""",
}


class PlugIn:
    """A kernel in three files of a user's, which each `load` imports as a new process would."""

    def __init__(self, folder):
        self.folder = folder
        for name, text in FILES.items():
            (folder / f"{name}.py").write_text(text)

    def edit(self, name, old, new):
        assert old in FILES[name]
        (self.folder / f"{name}.py").write_text(FILES[name].replace(old, new))

    def load(self):
        for name in FILES:
            sys.modules.pop(name, None)
        compiled._c_functions.clear()
        return importlib.import_module("plug_kernel").kernel


@pytest.fixture
def plug_in(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(compiled, "_c_functions", {})
    monkeypatch.setattr(compiled_cache, "CACHE", tmp_path / "cache")
    return PlugIn(tmp_path)


def at_one(kernel):
    return ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(compiled.address(kernel, SIGNATURE))(
        1
    )


def compiles(kernel):
    with event.install_recorder("numba:run_pass") as passes:
        assert at_one(kernel) == 1112
    return bool(passes.buffer)


@pytest.mark.parametrize(
    ("name", "old", "new", "value"),
    [
        ("plug_far", "SCALE = 2.0", "SCALE = 3.0", 1113),
        ("plug_far", "10.0", "20.0", 1122),
        ("plug_far", "SCALE * x", "-SCALE * x", 1108),
        ("plug_far", "shift=0.0", "shift=4.0", 1116),
        ("plug_near", "100.0", "200.0", 1212),
        ("plug_near", "1000.0", "2000.0", 2112),
        ("plug_kernel", "make(1.0)", "make(2.0)", 2224),
    ],
    ids=["constant", "array", "helper", "default", "jitable", "overload", "closure"],
)
def test_an_edit_anywhere_is_compiled(name, old, new, value, plug_in):
    first = plug_in.load()
    assert at_one(first) == 1112
    plug_in.edit(name, old, new)
    assert at_one(plug_in.load()) == value
    assert at_one(plug_in.load()) == value  # from the cache
    assert at_one(first) == 1112


def test_a_constant_that_changes_in_a_running_process(plug_in):
    kernel = plug_in.load()
    assert at_one(kernel) == 1112
    sys.modules["plug_far"].SCALE = 5.0
    assert at_one(kernel) == 1115
    sys.modules["plug_near"].OFFSET = 0.0
    with pytest.raises(InputError, match="plain, or something that it uses, has changed"):
        at_one(kernel)


@pytest.mark.parametrize(
    "helper",
    [
        "@numba.vectorize\ndef helper(x): return EDITED",
        "@numba.cfunc('f8(f8)')\ndef helper(x): return EDITED",
        "@numba.experimental.jitclass([])\nclass helper:\n"
        "    def __init__(self): pass\n    def get(self): return EDITED",
        "@numba.njit(f'f{4 * EDITED}(f8)')\ndef helper(x): return x",
        "class helper(enum.IntEnum): A = EDITED",
        "helper = (1.0, (EDITED,))",
    ],
    ids=["vectorize", "cfunc", "jitclass", "signature", "enum", "tuple"],
)
def test_the_fingerprint_sees_every_kind_of_helper(helper):
    def of(edited):
        scope = {"__name__": "cell", "EDITED": edited}
        exec(f"import enum, numba.experimental\n{helper}\ndef kernel(x): return helper(x)", scope)
        return compiled.fingerprint(scope["kernel"])

    assert of(1) == of(1) != of(2)


def test_a_script_s_kernel_keeps_its_fingerprint_on_the_way_to_a_worker():
    scope = {"__name__": "__main__", "real": object(), "TABLE": np.arange(6.0)[::2]}
    helper = "import numba\n@numba.njit\ndef helper(x): return TABLE[1] * x"
    exec(f"{helper}\ndef kernel(x): return helper(x).real", scope)
    sent = pickle.loads(cloudpickle.dumps(scope["kernel"]))
    assert compiled.fingerprint(sent) == compiled.fingerprint(scope["kernel"])


def test_the_fields_of_an_argument_are_part_of_the_key(plug_in, monkeypatch):
    for fields, value in (("a b", 1), ("b a", 2)):
        pair = namedtuple("Pair", fields)
        monkeypatch.setitem(globals(), "Pair", pair)
        assert compiled.jit(lambda given: given.a)(pair(1, 2)) == value


def test_another_process_in_another_folder_loads_the_same_code_with_no_lock(plug_in, tmp_path):
    kernel = plug_in.load()
    assert compiles(kernel)
    (tmp_path / "moved").mkdir()
    PlugIn(tmp_path / "moved").edit("plug_far", "SCALE = 2.0", "# A remark.\nSCALE = 2.0")
    program = (
        f"import sys; sys.path[:0] = [{str(tmp_path / 'moved')!r}, {str(TESTS)!r}]\n"
        "import mock_flock, numba, plug_kernel\n"
        "from hpcmbh.compiled import address, fingerprint\n"
        "from hpcmbh.physics.phenomd import PHENOMD\n"
        "address(plug_kernel.kernel, numba.float64(numba.float64))\n"
        "print(fingerprint(plug_kernel.kernel), fingerprint(PHENOMD.evaluate))"
    )
    cache = str(tmp_path / "cache")
    outcome = finish([sys.executable, "-c", program], MOCK_FLOCK="forbidden", NUMBA_CACHE_DIR=cache)
    built_in = importlib.import_module("hpcmbh.physics.phenomd").PHENOMD.evaluate
    assert outcome.stdout.split() == list(map(compiled.fingerprint, (kernel, built_in))), outcome


@pytest.mark.parametrize(
    "spoil",
    [lambda _: b"", lambda data: data[:-99], lambda data: data[:999] + b"\xff\x01" + data[1001:]],
    ids=["emptied", "cut", "altered"],
)
def test_a_damaged_cache_is_compiled_again(spoil, plug_in):
    assert compiles(plug_in.load())
    for path in compiled_cache.CACHE.glob("*/*"):
        path.write_bytes(spoil(path.read_bytes()))
    assert compiles(plug_in.load())
    assert not compiles(plug_in.load())


@pytest.mark.parametrize("kind", ["524", "local"])
def test_the_cache_works_without_flock(kind, plug_in, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", flock_that_is(kind))
    assert compiles(plug_in.load())
    assert not compiles(plug_in.load())


def test_a_read_only_cache_is_used_for_what_it_has(plug_in, monkeypatch):
    def refuse(*_arguments, **_options):
        raise OSError(30, "Read-only file system")

    assert compiles(plug_in.load())
    for method in ("mkdir", "write_bytes", "touch", "replace"):  # permissions do not bind root
        monkeypatch.setattr(Path, method, refuse)
    assert not compiles(plug_in.load())
    plug_in.edit("plug_far", "SCALE = 2.0", "SCALE = 3.0")
    assert at_one(plug_in.load()) == 1113
