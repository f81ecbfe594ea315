"""The explicit vector code, which numba's own bounds checks cannot see."""

import numpy as np
import pytest
from numba import njit

from skxmlc._core import lanes
from skxmlc._core.lanes import load, splat, store

A, B = np.random.default_rng(0).uniform(-80, 80, (2, 16)).astype(np.float32)


@njit
def everything(a_values, b_values, out):
    a, b = load(a_values, 0), load(b_values, 0)
    store(out, 0, (a + b) * a / b - splat(3))
    store(out, 16, lanes.minimum(a, b))
    store(out, 32, lanes.maximum(a, b))
    store(out, 48, lanes.where_less(a, b, splat(1), splat(2)))
    store(out, 64, lanes.where_bits(0b101, a, b))
    store(out, 80, lanes.exp(a))
    store(out, 96, lanes.rough_log(lanes.absolute(a)))
    lanes.prefetch(a_values, 10**9)
    return lanes.bits_less(a, b), lanes.count_bits(0b10110), lanes.lowest_bit(0b11000)


def test_operations_equal_numpy():
    out = np.empty((7, 16), np.float32)
    assert everything(A, B, out) == (((A < B) << np.arange(16)).sum(), 3, 3)
    chosen = np.where(np.isin(np.arange(16), [0, 2]), A, B)
    wanted = [
        (A + B) * A / B - 3,
        np.minimum(A, B),
        np.maximum(A, B),
        2 - (A < B),
        chosen,
        np.exp(A),
    ]
    np.testing.assert_allclose(out[:6], wanted, rtol=1e-5)
    np.testing.assert_allclose(out[6], np.log(np.abs(A)), atol=0.06)


@njit(boundscheck=True)
def through_bytes(values, size, packed, at, out):
    lanes.store_packed(packed, at, size, load(values, 0))
    store(out, 0, lanes.load_packed(packed, at, size))


@pytest.mark.parametrize(("size", "rtol"), [(2, 2**-8), (4, 0)])
def test_packed_numbers_keep_any_scale(size, rtol):
    values, out = A * np.logspace(-30, 30, 16, dtype=np.float32), np.empty(16, np.float32)
    packed = np.zeros(1 + 16 * size, np.uint8)
    through_bytes(values, size, packed, 1, out)
    np.testing.assert_allclose(out, values, rtol=rtol)
    with pytest.raises(IndexError):
        through_bytes(values, size, packed, 2, out)


@njit(boundscheck=True)
def through_alternate(packed, out):
    even, odd = lanes.load_alternate(packed, 0)
    low, high = lanes.interleave(even, odd)
    store(out, 0, low)
    store(out, 16, high)
    return lanes.largest(odd)


def test_alternate_numbers_come_back_in_order():
    values, out = np.random.default_rng(0).permutation(32).astype(np.float32), np.empty(32, "f")
    packed = (values.view(np.uint32) >> 16).astype(np.uint16).view(np.uint8)
    assert through_alternate(packed, out) == values[1::2].max()
    np.testing.assert_array_equal(out, values)


@njit
def add_and_round(values, changes):
    for at in range(0, changes.size, 16):
        store(values, 0, lanes.round_fairly(load(values, 0) + load(changes, at)))


def test_fair_rounding_keeps_changes_smaller_than_its_step():
    changes = np.random.default_rng(0).uniform(0, 1e-3, (1000, 16)).astype(np.float32)
    values = np.ones(16, np.float32)
    add_and_round(values, changes)
    assert not (values.view(np.uint32) % 2**16).any()
    assert values.mean() == pytest.approx(1.5, abs=0.05)


@njit(boundscheck=True)
def move(source, at, target, to):
    store(target, to, load(source, at))


@njit(boundscheck=True)
def move_bytes(source, at, target, to):
    lanes.copy_bytes(source, at, target, to)


@pytest.mark.parametrize(("function", "dtype"), [(move, np.float32), (move_bytes, np.uint8)])
def test_exactly_sixteen_are_touched_and_the_range_is_checked(function, dtype):
    source, target = np.arange(1, 21, dtype=dtype), np.zeros(20, dtype)
    function(source, 4, target, 1)
    assert target.tolist() == [0, *range(5, 21), 0, 0, 0]
    for at, to in (5, 0), (-1, 0), (0, 5):
        with pytest.raises(IndexError):
            function(source, at, target, to)
