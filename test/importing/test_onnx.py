"""`seg-fusion import-model` for ONNX files."""

import hashlib
import json

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from seg_fusion_ros.errors import FileError, SegFusionError, SetupError
from seg_fusion_ros.experts.card import read_card
from seg_fusion_ros.experts.model import Model
from seg_fusion_ros.experts.tensor import PROBABILITY
from seg_fusion_ros.importing.facts import Facts, classes_in, typed_facts
from seg_fusion_ros.importing.model_files import learn_from_configs
from support.builders import bands, card, in_process, seg_fusion, tiny_network
from support.foreign import IMAGENET, PRIMARIES, tensor_of, write_graph

TOLD = ("--classes", "red,green,blue", "--normalise", "imagenet")
NHWC, ANY = "float[1,24,32,3]", "float[batch,num_channels,h,w]"


@pytest.fixture
def imported(tmp_path):
    Image.fromarray(PRIMARIES).save(tmp_path / "rgb.png")

    def run(model, *flags, sample="rgb.png"):
        in_process(
            "import-model", model, "--out", tmp_path / "out", "--sample", tmp_path / sample, *flags
        )
        return tmp_path / "out"

    return run


def answers(folder):
    tensor = tensor_of(folder)
    return [int(tensor[0, (2 * band + 1) * tensor.shape[1] // 6].argmin()) for band in range(3)]


@pytest.mark.parametrize(
    ("graph", "flags", "found"),
    [
        ({}, (), {"output": "logits", "layout": "nchw", "shrink": 1}),
        ({"body": "y = Softmax <axis = 1> (x)"}, (), {"output": "probabilities"}),
        ({"takes": f"{NHWC} x", "gives": f"{NHWC} y"}, (), {"layout": "nhwc"}),
        (
            {"takes": f"{NHWC} x", "body": "y = Transpose <perm = [0,3,1,2]> (x)"},
            (),
            {"layout": "nchw"},
        ),
        ({"takes": "float16[1,3,24,32] x", "gives": "float16[1,3,24,32] y"}, (), {}),
        ({"takes": f"{ANY} x", "gives": f"{ANY} y"}, ("--size", "640X480"), {"shrink": 4}),
        (
            {
                "gives": "float[1,3,24,32] aux, float[1,3,24,32] out",
                "body": "aux = Neg(x) out = Identity(x)",
            },
            (),
            {"output_name": "out"},
        ),
    ],
)
def test_it_finds_out_how_a_graph_is_used(tmp_path, imported, graph, flags, found):
    out = imported(write_graph(tmp_path / "m.onnx", **graph), *TOLD, *flags)
    assert read_card(out).weights.model_dump().items() >= found.items()
    assert answers(out) == [0, 1, 2]
    assert tensor_of(out).shape[1] <= 160


def test_it_asks_for_everything_unknown_at_once_and_shows_where_each_fact_is_from(tmp_path):
    model = write_graph(tmp_path / "m.onnx", takes=f"{ANY} x", gives=f"{ANY} y")
    command = ("import-model", model, "--out", tmp_path / "out")
    refused = seg_fusion(*command)
    assert refused.returncode == 2
    assert all(
        f"  --{flag}" in refused.stderr for flag in ("classes", "size", "normalise", "order")
    )
    assert not (tmp_path / "out").exists()

    done = seg_fusion(*command, *TOLD, "--size", "32x24")
    assert "mean: 0.485, 0.456, 0.406  (from --normalise imagenet)" in done.stdout
    assert Image.open(tmp_path / "out/sample.png").size == (640, 480)
    assert str(tmp_path) not in (tmp_path / "out/card.yaml").read_text()
    with pytest.raises(FileError, match="pass --force"):
        in_process(*command, *TOLD, "--size", "32x24")


def test_metadata_an_8_bit_input_and_the_channel_order_count(tmp_path, imported):
    names = str({0: "blue", 1: "green", 2: "red"})
    model = write_graph(
        tmp_path / "m.onnx", "uint8[1,3,24,32] x", body="y = Cast <to = 1> (x)", names=names
    )
    out = imported(model, "--order", "BGR")
    assert [read_card(out).class_names[k] for k in answers(out)] == ["red", "green", "blue"]


def test_means_in_bytes_are_the_same_as_in_fractions():
    in_bytes = typed_facts({"mean": "[127.5, 51, 0]", "std": "255"}).values
    assert in_bytes == typed_facts({"mean": ".5,.2,0", "std": "1"}).values


def test_the_files_beside_an_export_tell_all(tmp_path, imported):
    (tmp_path / "hub").mkdir()
    write_graph(tmp_path / "hub/onnx/model.onnx", f"{ANY} x", f"{ANY} y")
    labels = {"id2label": {"2": "door", "0": "bed ", "1": "Door"}}
    (tmp_path / "hub/config.json").write_text("\ufeff" + json.dumps(labels))
    (tmp_path / "hub/Preprocessor_Config.json").write_text(json.dumps({"size": 48, **IMAGENET}))
    made = read_card(imported(tmp_path / "hub"))
    assert made.class_names == ("bed", "Door", "door 2")
    assert (made.inputs[0].size, made.inputs[0].std) == ((48, 48), (0.229, 0.224, 0.225))


@pytest.mark.parametrize("text", ["\ufeffred\r\ngreen\r\n\r\nblue\r\n", "red, green,blue\n"])
def test_a_file_of_classes_reads_as_it_was_saved(tmp_path, text):
    (tmp_path / "classes.txt").write_bytes(text.encode())
    assert typed_facts({"classes": str(tmp_path / "classes.txt")}).values["classes"] == [
        "red",
        "green",
        "blue",
    ]


@pytest.mark.parametrize(
    ("modality", "flags", "chances"),
    [
        ("thermal", ("--window", "30000,30400", "--normalise", "symmetric"), (0.269, 0.5, 0.731)),
        ("depth", ("--mean", "3", "--std", "2"), (0.269, 0.5, 0.953)),
    ],
)
def test_one_channel_in_and_one_score_out(tmp_path, imported, modality, flags, chances):
    pixels = bands()[modality]
    Image.fromarray(pixels).save(tmp_path / "own.png")
    model = write_graph(tmp_path / "m.onnx", "float[1,1,24,32] x", "float[1,1,24,32] y")
    out = imported(model, "--modality", modality, "--classes", "other,it", *flags, sample="own.png")
    tensor = tensor_of(out, pixels / np.float32(1000) if modality == "depth" else pixels, modality)
    assert np.allclose(PROBABILITY[tensor[0, [2, 16, 30], 1]], chances, rtol=0.04)


@pytest.mark.parametrize(
    ("graph", "flags", "message"),
    [
        ({}, ("--classes", "a,b"), "gives 3 classes .* but --classes names 2"),
        ({}, ("--classes", "a,b,A"), "listed twice"),
        ({}, ("--size", "64x64"), "--size: the graph fixes the size at 32, 24"),
        ({}, ("--classes", ",".join(map(str, range(32)))), "gives 3 classes"),
        ({"takes": "uint8[1,3,24,32] x", "body": "y = Cast <to = 1> (x)"}, (), "8-bit input fixes"),
        (
            {
                "gives": "float[1,1,24,32] y",
                "body": "k = ArgMax <axis = 1> (x) f = Cast <to = 1> (k) y = Add(f, f)",
            },
            (),
            "gives class ids",
        ),
        ({"gives": "float[1,3,1,1] y", "body": "y = GlobalMaxPool(x)"}, (), "each class and pixel"),
        ({"task": "detect"}, (), "its task is 'detect'"),
        ({}, ("--classes", "other,a,b,c"), "gives 3 classes .*--output sigmoid-logits"),
        ({}, ("--output", "probabilities"), "outside 0 to 1"),
        ({"body": "y = Sqrt(x)"}, (), "gives NaN"),
        ({"body": "s = Sigmoid(x) y = Mul(s, s)"}, (), "--output logits or probabilities"),
        ({"body": "y = mine.Python(x)"}, (), "mine.Python needs code from outside"),
        ({"body": "y = Nonsense(x)"}, (), "cannot be loaded"),
        ({"gives": "int64[1,3,24,32] y", "body": "y = Cast <to = 7> (x)"}, (), "with its logits"),
        ({"takes": "float[1,3,24,32] x, float[1] z"}, (), "one batch of images"),
        ({"takes": "float[1,4,24,32] x", "gives": "float[1,4,24,32] y"}, (), "neither 1 nor 3"),
        ({"takes": "float[1,1,24,32] x", "gives": "float[1,1,24,32] y"}, (), "--modality thermal"),
    ],
)
def test_an_unfit_model_is_refused_with_the_cause(tmp_path, imported, graph, flags, message):
    with pytest.raises(SegFusionError, match=message):
        imported(write_graph(tmp_path / "m.onnx", **graph), *TOLD, *flags)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.onnx", b"", "no graph"),
        ("m.onnx", b"\x08\x07:\xff cut", "not a whole"),
        ("m.PT", b"", "never opened"),
    ],
)
def test_what_is_no_model_is_refused(tmp_path, imported, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(FileError, match=message):
        imported(tmp_path / name, *TOLD)


def test_weights_beside_the_file_are_taken_in_and_a_node_reads_none(
    tmp_path, imported, monkeypatch
):
    model, path = onnx.load_from_string(tiny_network("rgb")), tmp_path / "own/model.onnx"
    for one in model.graph.initializer:
        one.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(one), one.name))
    path.parent.mkdir()
    onnx.save(model, path, save_as_external_data=True, location="w.data", size_threshold=0)
    monkeypatch.chdir(path.parent)
    with pytest.raises(FileError, match="cannot be loaded"):
        Model(path.parent, card(sha256=hashlib.sha256(path.read_bytes()).hexdigest()))
    out = imported(path, *TOLD)
    (path.parent / "w.data").rename(tmp_path / "w.data")
    assert answers(out) == [0, 0, 2]

    path.write_bytes(path.read_bytes().replace(b"w.data", b"../w.d"))
    (tmp_path / "w.data").rename(tmp_path / "w.d")
    with pytest.raises(FileError, match="is not a whole ONNX model"):
        imported(path, *TOLD, "--force")


@given(
    st.sampled_from(["size", "mean", "window", "classes", "order"]), st.text('019x,.-e "\n\0nafi')
)
def test_any_flag_is_read_or_refused(key, text):
    try:
        assert typed_facts({key: text} | ({"std": "1"} if key == "mean" else {})).values[key]
    except SetupError:
        return


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 600) | st.floats() | st.text("ab0", max_size=2),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["0", "1", "width", "height", "shortest_edge"]), inner)
    ),
    max_leaves=4,
)
KEYS = [
    "size",
    "crop_size",
    "do_center_crop",
    "image_mean",
    "image_std",
    "rescale_factor",
    "id2label",
]


@given(st.dictionaries(st.sampled_from(KEYS), JSON, max_size=3))
def test_any_sidecar_is_read_or_refused(tmp_path_factory, content):
    folder, facts = tmp_path_factory.mktemp("hub"), Facts()
    for name in ("config.json", "preprocessor_config.json"):
        (folder / name).write_text(json.dumps(content))
    assert all(isinstance(name, str) for name in classes_in(json.dumps(content)) or [])
    try:
        learn_from_configs(folder, facts)
    except FileError:
        return
    assert min(facts.values.get("size", [1])) >= 1
