import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.special import softmax

from seg_fusion_ros.errors import MessageError
from seg_fusion_ros.experts.tensor import PROBABILITY, from_probabilities, has_evidence
from seg_fusion_ros.fusion.reception import read_tensor
from support.builders import image_fields


@given(st.integers(2, 255), st.floats(0, 30), st.integers(0, 99))
def test_any_softmax_is_evidence_and_reads_alike_in_both_encodings(classes, spread, seed):
    p = softmax(spread * np.random.default_rng(seed).normal(size=(2, 3, classes)), axis=2)
    p = p.astype(np.float32)
    tensor = read_tensor(image_fields(p, f"32FC{classes}"), classes)
    assert has_evidence(tensor).all()
    assert np.allclose(PROBABILITY[tensor], p, rtol=0.033, atol=2e-7)
    assert (read_tensor(image_fields(tensor, f"8UC{classes}"), classes) == tensor).all()


def test_the_encoding_is_sixteen_steps_a_nat_and_zeros_stay_zeros():
    p = np.array([[[0.5, 0.5, 0], [1, 0, 0], [0, 0, 0]]])
    assert from_probabilities(p).tolist() == [[[11, 11, 255], [0, 255, 255], [0, 0, 0]]]
    assert has_evidence(from_probabilities(p)).tolist() == [[True, True, False]]


@pytest.mark.parametrize(
    ("cell", "encoding", "message"),
    [
        (np.float32([0.5, np.nan]), "32FC2", "NaN"),
        (np.float32([3, -2]), "32FC2", "outside 0 to 1"),
        (np.float32([0.9, 0.9]), "32FC2", "do not sum to 1"),
        (np.float32([1e-9, 1e-9]), "32FC2", "do not sum to 1"),
        (np.uint8([200, 55]), "8UC2", "do not sum to 1"),
        (np.uint8([0, 255, 255]), "8UC3", "3 channels, but the card lists 2"),
        (np.uint8([0, 255]), "mono16", "not 8UC<K> or 32FC<K>"),
    ],
)
def test_a_malformed_tensor_is_named(cell, encoding, message):
    with pytest.raises(MessageError, match=message):
        read_tensor(image_fields(cell[None, None], encoding), 2)


@given(arrays(np.uint8, (1, 2, 8)), st.sampled_from([("8UC8", 8), ("32FC2", 2)]))
def test_any_bytes_give_distributions_or_our_error(payload, form):
    with contextlib.suppress(MessageError):
        tensor = read_tensor(image_fields(payload, form[0]), form[1])
        assert np.allclose(PROBABILITY[tensor].sum(axis=2)[tensor.any(axis=2)], 1, atol=0.1)


@given(st.integers(2, 255), st.integers(1, 70), st.integers(0, 999))
def test_one_bad_cell_is_found_wherever_it_lies(classes, cells, seed):
    random = np.random.default_rng(seed)
    tensor = from_probabilities(random.dirichlet(np.ones(classes), (1, cells)))
    tensor[0, random.random(cells) < 0.2] = 0
    assert (read_tensor(image_fields(tensor, f"8UC{classes}"), classes) == tensor).all()
    for bad in (np.full(classes, 255), np.eye(classes)[-1]):
        broken = tensor.copy()
        broken[0, random.integers(cells)] = bad
        with pytest.raises(MessageError, match="do not sum to 1"):
            read_tensor(image_fields(broken, f"8UC{classes}"), classes)
