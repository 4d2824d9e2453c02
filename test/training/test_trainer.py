from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.experts.card import DepthInput, RgbInput, ThermalInput
from seg_fusion_ros.experts.preprocessing import preprocess
from seg_fusion_ros.recording.sources import open_split
from seg_fusion_ros.sensors.image import CameraImage
from support.builders import bands, write_dataset

torch = pytest.importorskip("torch", reason="needs the torch extra")

from seg_fusion_ros.networks.light import Light
from seg_fusion_ros.networks.network import Network, NetworkSpec
from seg_fusion_ros.training.augmentation import augment
from seg_fusion_ros.training.batches import Examples, TrainingFrames
from seg_fusion_ros.training.output_dir import OutputDir, TrainState
from seg_fusion_ros.training.recipe import Augmentation, load_recipe
from seg_fusion_ros.training.trainer import Distributed, Trainer, rate_at, with_shared_norms

SPECS = [RgbInput(width=64, height=48)]
CPU = Distributed(0, 1, torch.device("cpu"))


class Tiny(Network):
    def __init__(self):
        super().__init__(None, None)
        torch.manual_seed(0)
        layers = [torch.nn.Conv2d(3, 8, 3, 4, 1), torch.nn.ReLU(), torch.nn.Dropout(0.1)]
        self.layers = torch.nn.Sequential(*layers, torch.nn.Conv2d(8, 3, 1))
        self.dtypes = set()

    def forward(self, features):
        logits = self.layers(features)
        self.dtypes.add((self.training, logits.dtype))
        return logits


@pytest.fixture(scope="module")
def pool():
    with ThreadPoolExecutor(2) as threads:
        yield threads


@pytest.fixture(scope="module")
def frames(tmp_path_factory, pool):
    split = open_split(str(write_dataset(tmp_path_factory.mktemp("data"), frames=6)), ["rgb"], True)
    return TrainingFrames(split, ["rgb"], (64, 48), pool, lambda: None)


def recipe_of(*changes):
    return load_recipe("light", None, ["size=64x48", "batch=4", "optimiser.rate=0.05", *changes])


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(
    ("kind", "precision"), [("sgd", "float16"), ("rmsprop", "bfloat16"), ("adamw", "float32")]
)
def test_each_optimiser_and_precision_learns_and_resumes(
    tmp_path, frames, pool, kind, precision, device
):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    recipe = recipe_of("steps=30", f"optimiser.kind={kind}", f"precision={precision}")
    processes, output, network = (
        Distributed(0, 1, torch.device(device)),
        OutputDir(tmp_path),
        Tiny(),
    )
    whole = Trainer(network, recipe, SPECS, processes, TrainState(run={}))
    for entry in whole.fit(frames, frames, pool):
        if entry.step == 11:
            whole.save(output)
    state, tensors = output.read_checkpoint(run={}, force=False)
    resumed = Trainer(Tiny(), recipe, SPECS, processes, state)
    resumed.restore(tensors)
    losses = [entry.loss for entry in resumed.fit(frames, frames, pool)]

    expected = [entry.loss for entry in whole.state.history]
    assert losses == pytest.approx(expected[11:], rel=0 if device == "cpu" else 0.05)
    assert np.mean(expected[-5:]) < 0.7 * expected[0]
    assert network.dtypes == {(True, getattr(torch, precision)), (False, torch.float32)}


def test_the_weights_that_did_best_on_val_are_kept_not_the_last(frames, pool):
    network = Tiny()
    trainer = Trainer(
        network, recipe_of("steps=24", "validations=3"), SPECS, CPU, TrainState(run={})
    )
    for entry in trainer.fit(frames, frames, pool):
        if entry.step == 16:
            good = network.layers[0].weight.clone()
        if entry.step == 23:
            network.layers[3].bias.data[0] = 100
    assert trainer.state.best.step == 16
    assert torch.equal(trainer.best["layers.0.weight"], good)


def test_processes_share_each_batch_and_the_seed_decides_it(frames, pool):
    def labels(processes, seed=0):
        examples = Examples(frames, SPECS, recipe_of("steps=3", f"seed={seed}"))
        return np.array(
            [batch.labels for batch in examples.batches(0, processes.batch_positions(4), pool)]
        )

    for rank in (0, 1):
        assert np.array_equal(labels(replace(CPU, rank=rank, size=2)), labels(CPU)[:, rank::2])
    assert not np.array_equal(labels(CPU, seed=1), labels(CPU))
    with pytest.raises(SetupError, match="multiple of 3"):
        labels(replace(CPU, size=3))


def test_an_epoch_shows_each_frame_once_and_windows_give_way_to_whole_frames(frames):
    changes = ["size=64x48", "batch=2", "epochs=10", "augmentation.mirror=0"]
    examples = Examples(frames, SPECS, load_recipe("fcn", None, changes))
    assert examples.example(26, 0).labels.shape == (48, 48)
    last = [examples.example(step, place).labels for step in (27, 28, 29) for place in (0, 1)]
    assert sorted(one.tobytes() for one in last) == sorted(
        frames[i].labels.tobytes() for i in range(6)
    )


def test_sharing_the_norms_among_gpus_leaves_the_default_network_as_it_is():
    network = Light(NetworkSpec([3], 5, "mobilenetv3_small_050", False), None).eval()
    features = torch.randn(1, 3, 48, 64)
    expected = network.backbone(features)
    shared = with_shared_norms(network).eval()
    assert any(isinstance(layer, torch.nn.SyncBatchNorm) for layer in shared.backbone.modules())
    assert all(map(torch.allclose, shared.backbone(features), expected))


def test_abmdrnets_rate_falls_by_5_percent_an_epoch():
    rates = [rate_at(step, load_recipe("abmdrnet"), 784) for step in (0, 195, 196, 1960)]
    assert rates == pytest.approx([0.01, 0.01, 0.0095, 0.01 * 0.95**10])


@given(st.integers(0, 999))
def test_augmentation_keeps_cameras_of_different_sizes_on_their_labels(seed):
    how = Augmentation(zoom=(0.8, 2), shift=0.2, roll_deg=30, holes=1)
    specs = [DepthInput(width=64, height=32), ThermalInput(width=64, height=32)]
    images = [
        CameraImage("depth", bands()["depth"] / np.float32(1000)),
        CameraImage("thermal", bands(size=(160, 120))["thermal"]),
    ]
    random = np.random.default_rng(seed)
    (depth, thermal), labels = augment(images, bands()["labels"], specs, how, random)
    valid = preprocess(depth, specs[0]).valid
    assert 0.3 < valid.mean() < 1
    assert np.array_equal(np.digitize(depth.pixels, (2, 6))[valid], labels[valid])
    assert (np.digitize(thermal.pixels, (30100, 30300)) == labels).mean() > 0.99
