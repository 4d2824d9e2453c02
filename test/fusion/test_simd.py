import numba
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from seg_fusion_ros.fusion.kernels.cpu.simd import LANES, exp2, load, log, permute, store, transpose


@numba.njit
def apply(values, indices, out):
    x = load(values, 0)
    store(out, 0, exp2(x))
    store(out, LANES, log(exp2(x)))
    store(out, 2 * LANES, permute(x, load(indices, 0)))


@numba.njit
def transposed(source, start, stride, out):
    transpose(source, start, stride, out, 0)


@given(st.integers(0, 999), st.sampled_from([1, 100]))
def test_the_functions_keep_their_stated_precision(seed, scale):
    random, out = np.random.default_rng(seed), np.empty((3, LANES), np.float32)
    x = random.uniform(-scale, scale, LANES).astype(np.float32)
    indices = random.integers(LANES, size=LANES).astype(np.uint8)
    apply(x, indices, out)
    exact = np.exp2(x.astype(float))
    np.testing.assert_allclose(out[0], exact, 4e-6)
    np.testing.assert_allclose(out[1], np.log(out[0].astype(float)), 2e-7, 1e-6)
    assert (out[2] == x[indices]).all()


@given(st.integers(0, 9), st.integers(1, 255))
def test_transposing_gives_each_lane_its_own_bytes(start, stride):
    source = np.random.default_rng(stride).integers(256, size=5000).astype(np.uint8)
    out = np.empty((16, LANES), np.uint8)
    transposed(source, start, stride, out)
    assert (out == source[start + stride * np.arange(LANES) + np.arange(16)[:, None]]).all()
