"""Outputs that are not a softmax of shape (1, K, H, W)."""

import numpy as np
import pytest
from PIL import Image
from scipy.special import expit, softmax

from seg_fusion_ros.errors import FileError, SetupError
from seg_fusion_ros.experts.card import read_card
from seg_fusion_ros.experts.tensor import PROBABILITY
from support.builders import in_process
from support.foreign import PRIMARIES, tensor_of, write_graph

RGB = "red,green,blue"
LOGITS = """
    gain = Constant <value = float {8}> ()
    half = Constant <value = float {0.5}> ()
    centred = Sub(x, half)
    s = Mul(centred, gain)
"""
"""4 for the band's own channel, and -4 for the others."""


def constant(name, values):
    values = np.asarray(values)
    kind, sides = "int64" if values.dtype.kind == "i" else "float", list(values.shape)
    return (
        f"{name} = Constant <value = {kind}{sides} {{{str(values.ravel().tolist())[1:-1]}}}> ()\n"
    )


def channels(count):
    bounds = constant("a", [0]) + constant("b", [count]) + constant("c", [1])
    return f"{bounds} t = Slice(s, a, b, c)\n"


def reshaped(*shape, of="s"):
    return f"{constant('shape', shape)} y = Reshape({of}, shape)"


@pytest.fixture
def imported(tmp_path):
    """Returns the class names, and their (h, w, K) probabilities for the three bands."""
    Image.fromarray(PRIMARIES).save(sample := tmp_path / "rgb.png")

    def run(gives, body, classes, *flags, **more):
        model = write_graph(tmp_path / "m.onnx", gives=gives, body=LOGITS + body, **more)
        told = ("--classes", classes, "--normalise", "unit", "--order", "rgb", "--sample", sample)
        in_process("import-model", model, "--out", tmp_path / "out", "--force", *told, *flags)
        return read_card(tmp_path / "out").class_names, PROBABILITY[tensor_of(tmp_path / "out")]

    return run


LAST = "t = Transpose <perm = [0,2,3,1]> (s)\n"
SHAPES = {
    "ArgMax": ("int64[1,1,24,32] y", "y = ArgMax <axis = 1> (s)"),
    "ArgMax, cast": ("uint8[1,24,32] y", "k = ArgMax <axis=1, keepdims=0> (s) y = Cast <to=2> (k)"),
    "ArgMax, as floats": ("float[1,1,24,32] y", "k = ArgMax <axis = 1> (s) y = Cast <to = 1> (k)"),
    "softmax, ArgMax": ("int64[1,1,24,32] y", "p = Softmax <axis=1> (s) y = ArgMax <axis=1> (p)"),
    "ArgMax and confidence": (
        "float[1,1,24,32] top, int64[1,1,24,32] y",
        "top = ReduceMax <axes = [1]> (s) y = ArgMax <axis = 1> (s)",
    ),
    "channels last, ArgMax": ("int64[1,24,32,1] y", LAST + "y = ArgMax <axis = 3> (t)"),
    "quantised": ("uint8[1,3,24,32] y", "y = QuantizeLinear(s, half)"),
    "quantised, ArgMax": (
        "int64[1,1,24,32] y",
        "q = QuantizeLinear(s, half) y = ArgMax <axis = 1> (q)",
    ),
    "no batch": ("float[3,24,32] y", reshaped(3, 24, 32)),
    "no batch, channels last": ("float[24,32,3] y", LAST + reshaped(24, 32, 3, of="t")),
    "pixels in a row": ("float[1,3,768] y", reshaped(1, 3, 768)),
    "pixels in a row, channels last": ("float[1,768,3] y", LAST + reshaped(1, 768, 3, of="t")),
    "five axes": ("float[1,1,3,24,32] y", reshaped(1, 1, 3, 24, 32)),
    "log softmax": ("float[1,3,24,32] y", "y = LogSoftmax <axis = 1> (s)"),
}


@pytest.mark.parametrize("form", SHAPES)
def test_every_form_of_the_same_scores_gives_their_softmax(imported, form):
    names, p = imported(*SHAPES[form], RGB)
    assert (names, p.shape) == (("red", "green", "blue"), (24, 32, 3))
    assert np.allclose(p[5, [2, 16, 30]], softmax(8 * np.eye(3), axis=1), rtol=0.04)


@pytest.mark.parametrize(
    ("gives", "body"),
    [
        ("float[1,24,32] y", reshaped(1, 24, 32, of="t")),
        ("float[24,32] y", "p = Sigmoid(t)" + reshaped(24, 32, of="p")),
        ("bool[1,1,24,32] y", "p = Sigmoid(t) y = Greater(p, half)"),
    ],
)
def test_one_score_is_the_second_class_against_the_first(imported, gives, body):
    _, p = imported(gives, channels(1) + body, "other,red")
    assert np.allclose(p[5, [2, 16], 1], expit([4, -4]), rtol=0.04)


@pytest.mark.parametrize(
    ("gives", "body", "classes", "flags", "opset"),
    [
        ("float[1,2,24,32] y", "y = Sigmoid(t)", "red,green", (), 13),
        ("float[1,2,24,32] y", "y = Sigmoid(t)", "background,red,green", (), 18),
        ("float[1,2,24,32] y", "y = Identity(t)", "red,green", ("--output", "sigmoid-logits"), 17),
        ("bool[1,2,24,32] y", "y = Greater(t, half)", "red,green", (), 17),
        (
            "float[1,24,32,2] y",
            "p = Sigmoid(t) y = Transpose <perm = [0,2,3,1]> (p)",
            "red,green",
            (),
            17,
        ),
    ],
)
def test_where_no_sigmoid_is_high_is_the_background(imported, gives, body, classes, flags, opset):
    names, p = imported(gives, channels(2) + body, classes, *flags, opset=opset)
    assert names == ("background", "red", "green")
    assert (p[5, [2, 16, 30], [1, 2, 0]] > 0.9).all()


def test_sigmoids_with_a_background_of_their_own_get_no_other(imported):
    names, p = imported("float[1,3,24,32] y", "y = Sigmoid(s)", "red,green,other")
    assert (names, p[5, [2, 16, 30]].argmax(1).tolist()) == (("red", "green", "other"), [0, 1, 2])


def test_logits_that_deny_every_class_are_asked_about(imported):
    model = ("float[1,2,24,32] y", channels(2) + "y = Identity(t)", "red,green")
    with pytest.raises(SetupError, match="or sigmoid-logits if with one sigmoid per class"):
        imported(*model)
    assert imported(*model, "--output", "logits")[0] == ("red", "green")


def yolo_table(form):
    """A sure cat on the red band's top half, a dog on the green band, and a doubtful cat on all."""
    corners = np.zeros((50, 4))
    corners[:3] = [(0, 0, 32, 12), (0, 0, 32, 24), (0, 0, 32, 24)]
    boxes = np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])
    chances, weights = np.zeros((50, 2)), np.zeros((50, 3))
    chances[:3], weights[:3] = [(0.9, 0), (0, 0.8), (0.1, 0)], 3 * np.eye(3)
    if form == "by column":
        return np.hstack([boxes, chances, weights]).T[None]
    if form == "objectness":
        return np.hstack([boxes, chances.max(1)[:, None], chances > 0, weights])[None]
    return np.column_stack([corners, chances.max(1), chances.argmax(1), weights])[None]


@pytest.mark.parametrize(("form", "opset"), [("by column", 19), ("objectness", 12), ("chosen", 17)])
def test_yolos_objects_are_merged_by_class_inside_their_boxes(imported, form, opset):
    table = yolo_table(form)
    gives = f"float{list(table.shape)} output0, float[1,3,24,32] s"
    names, p = imported(gives, constant("output0", table), "cat,dog", task="segment", opset=opset)
    assert names == ("background", "cat", "dog")
    expected = [(0.1, 0.9, 0), (1, 0, 0), (0.2, 0, 0.8), (0.9, 0.1, 0)]
    assert np.allclose(p[[5, 18, 18, 18], [2, 2, 16, 30]], expected, atol=0.03)
    with pytest.raises(FileError, match="is an instance model"):
        imported(gives, constant("output0", table), "a,b,c,d,e", task="segment", names="[a, b]")


def test_queries_vote_for_their_classes(imported):
    body = constant("class_queries_logits", 20.0 * np.eye(3)[None, [1, 0, 1]])
    gives = "float[1,3,3] class_queries_logits, float[1,3,24,32] masks_queries_logits"
    names, p = imported(gives, body + "masks_queries_logits = Identity(s)", "green,rest")
    assert (names, p[5, [2, 16, 30]].argmax(1).tolist()) == (("green", "rest"), [1, 0, 1])


def test_masks_of_objects_are_never_taken_for_classes(imported):
    body = constant("dets", np.zeros((1, 3, 5))) + "masks = Sigmoid(s)"
    with pytest.raises(FileError, match="is an instance model"):
        imported("float[1,3,5] dets, float[1,3,24,32] masks", body, RGB)
