"""What every registered network must do. A new one needs a line in SMALL."""

import copy
import json
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
import yaml

from seg_fusion_ros.experts.card import read_card
from seg_fusion_ros.experts.model import Model
from seg_fusion_ros.experts.preprocessing import channels
from support.builders import bands, in_process, write_dataset

torch = pytest.importorskip("torch", reason="needs the torch extra")

from safetensors.torch import load_file

from seg_fusion_ros.networks import NETWORKS
from seg_fusion_ros.networks.network import NetworkSpec
from seg_fusion_ros.training.recipe import load_recipe

SMALL = {
    "light": ["backbone=mobilenetv3_small_050", "steps=60", "packed=false"],
    "fcn": ["backbone=vgg11", "steps=25", "settings.samples=3"],
    "adapnet": ["steps=30", "optimiser.rate=0.003", "optimiser.backbone_share=0.02"],
    "fusefcn": ["backbone=vgg11", "steps=20"],
    "abmdrnet": [
        "backbone=test_resnet",
        "settings.auxiliary_backbone=test_resnet",
        "steps=60",
        "schedule.decay=1",
    ],
}
PLAIN = ["pretrained=false", "size=67x49", "batch=2", "validations=1"]
PLAIN += ["augmentation={mirror: 0, zoom: [1, 1], shift: 0, roll_deg: 0, window: 0, sensor: no}"]


@pytest.fixture(scope="module", params=list(NETWORKS))
def trained(request, tmp_path_factory):
    """By `seg-fusion train`, from scratch, on one batch of two frames."""
    name, folder = request.param, tmp_path_factory.mktemp(request.param)
    modalities = ["rgb", "thermal"][: NETWORKS[name].cameras]
    data = write_dataset(folder / "data", ("train", "val"), 2, [*modalities, "labels"])
    changes = [word for change in [*PLAIN, *SMALL[name]] for word in ("--set", change)]
    options = ("--network", name, "--modality", ",".join(modalities), *changes)
    in_process("train", data.parent, "--out", folder / "expert", *options)

    card = read_card(folder / "expert")
    recipe = load_recipe(None, str(folder / "expert/training/recipe.yaml"))
    widths = list(map(channels, card.inputs))
    network = NETWORKS[name](
        NetworkSpec(widths, 3, recipe.backbone, False), recipe.network_settings()
    )
    network.load_state_dict(load_file(folder / "expert/training/weights.safetensors"))
    rig = {
        "cameras": {modality: {"topic": f"/{modality}/image"} for modality in modalities},
        "experts": {name: {"model": "expert", "cameras": modalities}},
    }
    (folder / "rig.yaml").write_text(yaml.safe_dump(rig))

    def noise(count, height, width):
        seeded = torch.Generator().manual_seed(0)
        return [torch.randn(count, one, height, width, generator=seeded) for one in widths]

    return SimpleNamespace(
        name=name, folder=folder, card=card, network=network.eval(), noise=noise, cameras=modalities
    )


@pytest.mark.parametrize(("height", "width"), [(49, 67), (50, 49), (63, 65)])
def test_it_takes_odd_sizes_and_sees_the_last_pixel(trained, height, width):
    features = [one.requires_grad_() for one in trained.noise(1, height, width)]
    logits = trained.network(*features)
    stride = round(width / logits.shape[3])
    assert logits.shape == (1, 3, -(-height // stride), -(-width // stride))
    for gradient in torch.autograd.grad(logits.square().sum(), features):
        assert gradient[0, :, -1].any()
        assert gradient[0, :, :, -1].any()


def test_its_export_agrees_with_torch_and_holds_nothing_that_only_training_needs(trained):
    features = trained.noise(1, 49, 67)
    expert = Model(trained.folder / "expert", trained.card)
    exported, _ = expert.network.run([one[0].numpy() for one in features])
    expected = trained.network(*features)[0].detach().numpy()
    assert np.abs(exported - expected).max() < 1e-3 * expected.std()
    names = [one.name for one in onnx.load(trained.folder / "expert/model.onnx").graph.initializer]
    assert not [name for name in names if "bridges" in name or ".0.layer4" in name]
    assert [name for name in names if "backbone" in name]


def test_it_has_learned_its_batch_is_calibrated_and_appears_in_evaluate(trained):
    assert trained.card.valid_calibration.frames == 2
    folder = trained.folder
    in_process(
        "evaluate", folder / "data/train", "--rig", folder / "rig.yaml", "--out", folder / "r"
    )
    results = json.loads((folder / "r/report.json").read_text())["results"]
    assert results[trained.name]["miou"] > 80
    assert ("variance" in results) == (trained.name == "fcn")


def test_it_runs_in_the_expert_node(trained, graph):
    from support.graph import pixels_of

    graph.period_s = 0.1
    graph.add_cameras(*trained.cameras)
    graph.start(trained.folder / "rig.yaml")
    assert (pixels_of(graph.fuses(trained.name)) == bands()["labels"]).mean() > 0.85


def test_its_variance_is_that_of_the_softmax_under_dropout(trained):
    expert, (features, *_) = (
        Model(trained.folder / "expert", trained.card),
        trained.noise(1, 49, 67),
    )
    if trained.card.dropout is None:
        assert trained.network.sampler() is None
        return
    shape = trained.network.sampler().factor_shape(features)
    factors = (np.random.default_rng(0).random((4, *shape)) >= 0.2) / np.float32(0.8)
    factors[0] = 1  # The pass without dropout, which gives the logits.
    samples, pool3 = [], trained.network.backbone.to_pool3
    for own in torch.from_numpy(factors[1:]):
        with pool3.register_forward_hook(lambda _, __, out, own=own: out * own):
            samples.append(trained.network(features)[0].softmax(0).detach().numpy())
    expected = np.var(samples, axis=0).mean(axis=0)

    session = onnxruntime.InferenceSession(trained.folder / "expert/model.onnx")
    inputs = {trained.card.inputs[0].modality: features.numpy(), "dropout": factors}
    logits, variance = session.run(["logits", "variance"], inputs)
    assert np.abs(variance[0] - expected).max() < 0.01 * expected.max()

    # A node draws its own factors, at the same rate.
    scores, own_variance = expert.network.run([features[0].numpy()], sample=True)
    assert np.allclose(scores, logits[0], atol=1e-4)
    assert 1 / 3 < own_variance.mean() / expected.mean() < 3


def test_every_trained_parameter_gets_a_gradient(trained):
    network = copy.deepcopy(trained.network).train()
    logits, own_loss = network.supervised(*trained.noise(2, 70, 300))  # Past every dilation.
    (logits.log_softmax(1)[:, 0].mean() + own_loss).backward()
    learners = {name: p for name, p in network.named_parameters() if p.requires_grad}
    assert [name for name, p in learners.items() if p.grad is None or not p.grad.any()] == []
    assert all(p.grad.isfinite().all() for p in learners.values())


@pytest.mark.parametrize(
    ("name", "millions"), [("fcn", 14.8), ("fusefcn", 29.6), ("adapnet", 28.5)]
)
def test_it_has_as_many_parameters_as_the_authors_network(name, millions):
    recipe, kind = load_recipe(name), NETWORKS[name]
    with torch.device("meta"):
        spec = NetworkSpec([3] * kind.cameras, 12, recipe.backbone, False)
        network = kind(spec, recipe.network_settings())
    assert round(sum(p.numel() for p in network.parameters()) / 1e6, 1) == millions
