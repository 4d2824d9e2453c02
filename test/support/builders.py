"""Small experts, rigs, data sets and messages to test with."""

import hashlib
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import onnx.parser
import yaml
from PIL import Image
from scipy.spatial.transform import Rotation
from scipy.special import softmax

from seg_fusion_ros.cli.main import app
from seg_fusion_ros.experts.card import Calibration, Card, Dirichlet, card_hash, card_to_json
from seg_fusion_ros.experts.classes import with_colors
from seg_fusion_ros.experts.tensor import from_probabilities
from seg_fusion_ros.files.yaml import write_yaml
from seg_fusion_ros.recording.messages import header_message, make

CLASSES = ("floor", "wall", "chair")
NO_WEIGHTS = "0" * 64
SEG_FUSION = [sys.executable, "-m", "seg_fusion_ros"]


def seg_fusion(*arguments, cwd=None):
    command = [*SEG_FUSION, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, cwd=cwd)


def in_process(*arguments):
    """The same command without a new interpreter. Bad input raises."""
    app(list(map(str, arguments)), standalone_mode=False)


def contents(folder):
    """Every file's bytes, and None for each folder."""
    return {path: path.read_bytes() if path.is_file() else None for path in folder.rglob("*")}


def calibration(classes=3, weights_sha256=NO_WEIGHTS):
    """Of an expert that is mostly right, and equally so for every class."""
    eye = np.eye(classes, dtype=int)
    return Calibration(
        weights_sha256=weights_sha256,
        source="made up",
        frames=1,
        confusion=(50 + 850 * eye).tolist(),
        dirichlet=Dirichlet(beta=0, delta=0, alpha=(0.5 + 2.5 * eye).tolist()),
    )


def card(
    modality="rgb", classes=CLASSES, calibrated=True, sha256=NO_WEIGHTS, dropout=False, **spec
):
    """`modality` may name two, as in rgb,depth."""
    return Card(
        version=1,
        inputs=[{"modality": m, "width": 32, "height": 24, **spec} for m in modality.split(",")],
        dropout={"rate": 0.5, "samples": 4} if dropout else None,
        classes=with_colors(classes),
        weights={"sha256": sha256},
        calibration=calibration(len(classes), sha256) if calibrated else None,
    )


def tiny_network(modality, hangs=False, reads=-1, dropout=False, trips=10**12):
    """Scores three classes from the feature `reads`: low is class 0, middling 1 and high 2.

    With `hangs`, a bright image sends it into a loop of `trips`, which by default outlasts any
    test. Of two cameras it reads the last. With `dropout` its variance is the features' scatter.
    """
    *others, channels = (1 if name == "thermal" else 3 for name in modality.split(","))
    inputs = [f"float[1,{count},24,32] other" for count in others]
    inputs += [f"float[1,{channels},24,32] image"]
    inputs += [f"float[S,{channels},6,8] factors"] * dropout
    kernel = np.zeros((3, channels))
    kernel[:, reads] = (-4, 0, 4)
    scatter = """
        dropped = Mul(pooled, factors)
        change = Sub(dropped, pooled)
        square = Mul(change, change)
        mean = ReduceMean <axes = [0, 1]> (square)
        hundred = Constant <value = float {100}> ()
        small = Div(mean, hundred)
        variance = ReduceMean <axes = [0], keepdims = 0> (small)
    """
    loop = f"""
        level = ReduceMean <keepdims = 0> (image)
        one = Constant <value = float {{1}}> ()
        bright = Greater(level, one)
        trips = Constant <value = int64 {{{trips}}}> ()
        logits = Loop(trips, bright, scores) <body = spin (
            int64 i, bool go, float[1,3,6,8] x) => (bool again, float[1,3,6,8] y) {{
            again = Identity(go)
            y = Neg(x)
        }}>
    """
    text = f"""
        <ir_version: 8, opset_import: ["" : 17]>
        tiny ({", ".join(inputs)}) => (float[1,3,6,8] logits{", float[1,6,8] variance" * dropout})
        <float[3,{channels},1,1] kernel = {{{", ".join(map(str, kernel.ravel()))}}},
         float[3] bias = {{0, 3, 0}}> {{
            pooled = AveragePool <kernel_shape = [4, 4], strides = [4, 4]> (image)
            scores = Conv(pooled, kernel, bias)
            {loop if hangs else "logits = Identity(scores)"}
            {scatter * dropout}
        }}
    """
    return onnx.parser.parse_model(text).SerializeToString()


def write_expert(folder, modality, hangs=False, reads=-1, trips=10**12, **options):
    weights = tiny_network(modality, hangs, reads, options.get("dropout", False), trips)
    made = card(modality, sha256=hashlib.sha256(weights).hexdigest(), **options)
    write_yaml(folder / "card.yaml", made)
    (folder / "model.onnx").write_bytes(weights)
    return made


def write_rig(folder, modalities=("rgb", "depth"), fusion=None, pair=False, **options):
    """With `pair`, a further expert called both reads the first two cameras."""
    for modality in modalities:
        write_expert(folder / modality, modality, **options)
    content = {
        "cameras": {modality: {"topic": f"/{modality}/image"} for modality in modalities},
        "experts": {modality: {"model": modality} for modality in modalities},
        "fusion": {"device": "cpu", **(fusion or {})},
    }
    if pair:
        write_expert(folder / "both", ",".join(modalities[:2]))
        content["experts"]["both"] = {"model": "both", "cameras": list(modalities[:2])}
    (folder / "rig.yaml").write_text(yaml.safe_dump(content, sort_keys=False))
    return folder / "rig.yaml"


def edit_rig(path, **cameras):
    content = yaml.safe_load(path.read_text())
    for name, keys in cameras.items():
        content["cameras"].setdefault(name, {}).update(keys)
    path.write_text(yaml.safe_dump(content, sort_keys=False))


def bands(shift=0, size=(64, 48)):
    """Labels in three upright bands, and the images from which the tiny networks read them."""
    columns = np.roll(np.digitize(np.arange(size[0]) / size[0], (0.25, 0.75)), shift)
    labels = np.tile(columns, (size[1], 1)).astype(np.uint8)
    return {
        "labels": labels,
        "rgb": np.repeat(np.array([10, 105, 230], np.uint8)[labels][:, :, None], 3, axis=2),
        "depth": np.array([1000, 3000, 9000], np.uint16)[labels],
        "thermal": np.array([30000, 30200, 30400], np.uint16)[labels],
    }


def write_dataset(root, splits=("val",), frames=4, folders=("rgb", "depth", "labels")):
    for split in splits:
        for folder in folders:
            (root / split / folder).mkdir(parents=True)
            for index in range(frames):
                Image.fromarray(bands(8 * index)[folder]).save(
                    root / split / folder / f"f{index}.png"
                )
    (root / "dataset.yaml").write_text(f"classes: [{', '.join(CLASSES)}]\nignore_label: 255\n")
    return root / splits[0]


def image_fields(pixels, encoding, **changes):
    fields = {
        "height": pixels.shape[0],
        "width": pixels.shape[1],
        "encoding": encoding,
        "is_bigendian": 0,
        "step": pixels[0].nbytes,
        "data": pixels.tobytes(),
    }
    return SimpleNamespace(**(fields | changes))


def transform(parent, child, xyz_m=(0, 0, 0), rpy_deg=(0, 0, 0)):
    quaternion = Rotation.from_euler("xyz", rpy_deg, degrees=True).as_quat()
    pose = make(
        "geometry_msgs/msg/Transform",
        make("geometry_msgs/msg/Vector3", *map(float, xyz_m)),
        make("geometry_msgs/msg/Quaternion", *quaternion.tolist()),
    )
    return make("geometry_msgs/msg/TransformStamped", header_message(0, parent), child, pose)


def uniform_tensor(probabilities, size=(8, 6)):
    return from_probabilities(np.tile(np.array(probabilities, float), (size[1], size[0], 1)))


def heartbeat_of(made, text=None, **changes):
    values = {
        "version": "1",
        "instance": "first",
        "card_hash": card_hash(text or card_to_json(made)),
        "state": "ok",
        "source_width": "64",
        "source_height": "48",
    }
    return values | changes


def probabilities_of(rule, outputs):
    """(N, K): the distribution that confidence is read from."""
    bias = 0 if rule.confidence_bias is None else rule.confidence_bias
    return softmax(rule.scores(outputs) / rule.temperature + bias, axis=1)
