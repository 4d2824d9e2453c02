import numpy as np
import pytest

from seg_fusion_ros.experts.card import DepthInput, RgbInput, read_card
from seg_fusion_ros.experts.pipeline import Expert
from seg_fusion_ros.experts.preprocessing import preprocess
from seg_fusion_ros.sensors.picture import Picture
from seg_fusion_ros.training.augmentation import augment
from support.builders import bands, seg_fusion, write_dataset

torch = pytest.importorskip("torch", reason="needs the torch extra")
SMALL = ("--backbone", "mobilenetv3_small_050", "--no-pretrained", "--size", "64x48")


def test_train_learns_a_small_data_set_and_writes_a_working_expert(tmp_path):
    write_dataset(tmp_path / "rooms", ("train", "val"), frames=8)
    out = tmp_path / "expert"
    command = ("train", tmp_path / "rooms", "--modality", "RGB", "--out", out, *SMALL)
    result = seg_fusion(*command, "--steps", 100)
    assert result.returncode == 0, result.stderr
    card = read_card(out)
    assert "train rooms --modality rgb" in card.provenance.command
    assert str(tmp_path) not in (out / "card.yaml").read_text()
    unseen = bands(shift=4)
    tensor = Expert(out, card).infer([Picture("rgb", unseen["rgb"])])
    assert (tensor.argmin(axis=2) == unseen["labels"][2::4, 2::4]).mean() > 0.9

    again = seg_fusion(*command)
    assert (again.returncode, "--force" in again.stderr) == (2, True)
    assert read_card(out) == card


def test_the_export_agrees_with_torch_at_an_odd_size():
    import onnxruntime

    from seg_fusion_ros.networks import NETWORKS
    from seg_fusion_ros.training.export import export_onnx

    torch.manual_seed(0)
    network = NETWORKS["light"](3, 5, "mobilenetv3_small_050", False)
    features = torch.randn(4, 3, 75, 101)
    for _ in range(30):  # Give the batch norms real statistics.
        logits = network(features)
    logits.square().sum().backward()
    assert all(parameter.grad is not None for parameter in network.parameters())

    weights = export_onnx(network, RgbInput(width=101, height=75))
    (exported,) = onnxruntime.InferenceSession(weights).run(None, {"rgb": features[:1].numpy()})
    expected = network.eval()(features[:1]).detach().numpy()
    assert np.abs(exported - expected).mean() < 0.03 * expected.std()


def test_augmentation_keeps_labels_on_their_pixels_and_punches_holes_in_depth():
    random, frame, spec = np.random.default_rng(0), bands(), DepthInput(width=64, height=48)
    picture, holes = Picture("depth", frame["depth"] / np.float32(1000)), 0
    for _ in range(20):
        varied, labels = augment(picture, frame["labels"], spec, random)
        valid = preprocess(varied, spec).valid
        assert np.array_equal(np.digitize(varied.pixels, (2, 6))[valid], labels[valid])
        holes += not valid.all()
    assert 0 < holes < 20
