"""A task's result comes back from the store as the value and the type that it was."""

from typing import NamedTuple

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from hpcmbh.physics.parameters import Source
from hpcmbh.physics.pn2 import PN2
from hpcmbh.pipeline.tasks import packed, unpacked
from hpcmbh.store.record import decode, encode


class Leaf(NamedTuple):
    name: str
    value: float | None = None


class Tree(NamedTuple):
    leaves: list[Leaf]
    by_number: dict[int, list[bool]]
    pair: tuple[int, int]
    first: Leaf | None = None


def stored(hint, value):
    return unpacked(hint, decode(encode(packed({"it": value})))["it"], {"mbhb": PN2})


LEAVES = st.builds(Leaf, st.text("abc é"), st.none() | st.floats(allow_nan=False))
NUMBERS = st.integers(-(2**40), 2**40)
FLAGS = st.dictionaries(NUMBERS, st.lists(st.booleans(), max_size=12), max_size=3)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.builds(Tree, st.lists(LEAVES), FLAGS, st.tuples(NUMBERS, NUMBERS), st.none() | LEAVES))
def test_nested_values_keep_their_types_and_their_order(tree):
    assert repr(stored(Tree, tree)) == repr(tree)


def test_a_source_gets_its_waveform_back():
    source = Source(PN2, np.arange(9.0), np.arange(4.0))
    (again,) = stored(list[Source], [source])
    assert again.waveform is PN2 and np.array_equal(again.shape, source.shape)
    assert np.array_equal(again.amplitudes, source.amplitudes)
