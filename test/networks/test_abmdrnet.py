"""Each equation of Zhang et al. 2021 against a small case, worked out apart in NumPy."""

import math
from itertools import product

import numpy as np
import pytest

torch = pytest.importorskip("torch", reason="needs the torch extra")

from torch import nn

from seg_fusion_ros.networks.abmdrnet import (
    AbmdrNet,
    AbmdrNetSettings,
    Blend,
    Bridge,
    ContextModule,
    LevelFusion,
    Pyramid,
)
from seg_fusion_ros.networks.network import NetworkSpec
from seg_fusion_ros.training.recipe import load_recipe
from seg_fusion_ros.training.trainer import SegmentationLoss


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def plain(tensor):
    return tensor.detach().double().numpy()


def convolved(maps, layer, stride=1, dilation=1):
    """(C, H, W), with zeros beyond the border."""
    kernel, (_, height, width) = plain(layer.weight), maps.shape
    out = np.zeros((len(kernel), math.ceil(height / stride), math.ceil(width / stride)))
    reach = kernel.shape[2] // 2
    for y, x, i, j in np.ndindex(*out.shape[1:], *kernel.shape[2:]):
        row, column = y * stride + (i - reach) * dilation, x * stride + (j - reach) * dilation
        if 0 <= row < height and 0 <= column < width:
            out[:, y, x] += kernel[:, :, i, j] @ maps[:, row, column]
    return out if layer.bias is None else out + plain(layer.bias)[:, None, None]


def through(maps, block, **options):
    """A convolution, a fresh batch norm, which changes next to nothing, and a ReLU."""
    return np.maximum(convolved(maps, block[0], **options), 0)


def channel_weights(first, second, blend):
    scores = convolved(
        through(np.concatenate([first, second]), blend.importance[0]), blend.importance[1]
    )
    return np.array([np.mean(1 / (1 + np.exp(-plane))) for plane in scores])[:, None, None]


def small_network(**settings):
    settings = AbmdrNetSettings(auxiliary_backbone="test_resnet", **settings)
    return AbmdrNet(NetworkSpec([3, 1], 4, "test_resnet", False), settings)


class Powers(nn.Module):
    """A judge whose five levels are easy to work out."""

    def forward(self, image):
        return [image**power for power in range(1, 6)]


def test_equation_1_sums_the_l1_distance_of_five_levels_of_the_translated_image():
    bridge, real = Bridge([2, 3, 4, 5], 1, Powers()), torch.rand(1, 1, 5, 7)
    values = [torch.rand(width) for width in (2, 3, 4, 5)]
    levels = [one[None, :, None, None].expand(1, -1, 2, 2) for one in values]
    pairs = zip(values, bridge.project, strict=True)
    projected = np.concatenate([convolved(plain(v)[:, None, None], layer) for v, layer in pairs])
    pseudo = convolved(projected, bridge.blend).item()
    expected = sum(
        abs(pseudo**n - value**n) / 35 for n in range(1, 6) for value in plain(real).flat
    )
    assert bridge(levels, real).item() == pytest.approx(expected, 1e-5)


def test_equations_1_and_12_take_both_directions_five_times():
    network, rgb, thermal = (
        small_network().eval(),
        torch.rand(1, 3, 40, 40),
        torch.rand(1, 1, 40, 40),
    )
    expected = 0.0
    for camera, (own, other) in enumerate([(rgb, thermal), (thermal, rgb)]):
        bridge = network.bridges[camera]
        pseudo = bridge.translate(network.backbone[camera](own)[1:], (40, 40))
        levels = list(zip(bridge.judge(pseudo), bridge.judge(other), strict=True))
        assert (pseudo.shape, len(levels)) == (other.shape, 5)
        expected += sum(np.abs(plain(a) - plain(b)).mean() for a, b in levels)
    logits, own_loss = network.supervised(rgb, thermal)
    assert own_loss.item() == pytest.approx(5 * expected, 1e-5)
    assert torch.equal(logits, network(rgb, thermal))


def test_the_auxiliary_networks_stay_as_they_are():
    network = small_network().train()
    before = {key: value.clone() for key, value in network.bridges.state_dict().items()}
    network.supervised(torch.rand(2, 3, 40, 40), torch.rand(2, 1, 40, 40))[1].backward()
    torch.optim.SGD(network.parameters(), 1.0).step()
    changed = {k for k, v in network.bridges.state_dict().items() if not torch.equal(v, before[k])}
    assert changed == {key for key in before if "judge" not in key}


def test_equation_2_gives_one_weight_per_channel():
    blend, first, second = (
        Blend(3, "channel").eval(),
        torch.randn(2, 3, 4, 5),
        torch.randn(2, 3, 4, 5),
    )
    for a, b, result in zip(plain(first), plain(second), plain(blend(first, second)), strict=True):
        assert np.allclose((result - b) / (a - b), channel_weights(a, b, blend), atol=1e-4)


def test_equation_3_adds_each_level_to_the_next():
    shapes = [(2, 9, 7), (3, 5, 4), (4, 3, 2), (5, 2, 1)]
    fusion = LevelFusion([shape[0] for shape in shapes], "channel").eval()
    first, second = ([torch.randn(1, *shape) for shape in shapes] for _ in range(2))
    expected = None
    for level, result in enumerate(fusion(first, second)):
        a, b = plain(first[level][0]), plain(second[level][0])
        weights = channel_weights(a, b, fusion.blend[level])
        below = through(expected, fusion.down[level - 1], stride=2) if level else 0
        expected = below + weights * a + (1 - weights) * b
        assert np.allclose(plain(result[0]), expected, atol=1e-4)


def test_the_ablations_other_blends():
    first, second = torch.randn(1, 3, 4, 5), torch.randn(1, 3, 4, 5)
    a, b = plain(first), plain(second)
    assert np.allclose(plain(Blend(3, "sum")(first, second)), a + b)
    assert np.allclose(plain(Blend(3, "maximum")(first, second)), np.where(a > b, a, b))
    weights = ((plain(Blend(3, "spatial")(first, second)) - b) / (a - b))[0]
    assert np.ptp(weights, axis=0).max() < 1e-3 < np.ptp(weights[0])


def test_the_pyramid_has_dilations_1_6_12_and_18():
    pyramid, maps = Pyramid(8).eval(), torch.randn(1, 8, 2, 20)
    branches = [
        through(through(plain(maps[0]), branch[0]), branch[1], dilation=dilation)
        for branch, dilation in zip(pyramid.branches, (1, 6, 12, 18), strict=True)
    ]
    expected = through(np.concatenate(branches), pyramid.merge)
    assert np.allclose(plain(pyramid(maps)[0]), expected, atol=1e-4)


class Given(nn.Module):
    def __init__(self, maps):
        super().__init__()
        self.maps = maps

    def forward(self, _):
        return self.maps


def in_context(fused, scales, *options):
    context = ContextModule(fused.shape[1], *options)
    context.pyramid = Given(scales)
    return plain(context(fused))


def test_equations_4_to_7_by_hand():
    # Three positions of one channel. Mss + Mcs = [[2, 2, 2], [2, 4, 0], [2, 0, 4]].
    scales, fused = torch.tensor([[[[1.0, 2, 0]]]]), torch.tensor([[[[1.0, 0, 2]]]])
    result = in_context(fused, scales, "space", "both", "minmax")
    assert np.allclose(result.ravel(), [1.5 + 1, 2.5 + 0, 0.5 + 2])


def test_equations_8_to_11_by_hand():
    # Two channels at two positions. Msc + Mcc = [[5, 2], [2, 1]] + [[1, 0], [0, 9]].
    scales, fused = torch.tensor([[[[1.0, 2]], [[0, 1]]]]), torch.tensor([[[[1.0, 0]], [[0, 3]]]])
    result = in_context(fused, scales, "channels", "both", "minmax")
    assert np.allclose(result.ravel(), [0.5 + 1, 1 + 0, 0 + 0, 1 + 3])


@pytest.mark.parametrize(
    ("along", "correlations", "normalisation"),
    list(product(["space", "channels"], ["both", "self", "cross"], ["minmax", "unit"])),
)
def test_equations_4_to_11_with_every_switch(along, correlations, normalisation):
    fused, scales = torch.rand(2, 4, 2, 3), torch.rand(2, 4, 2, 3)
    results = in_context(fused, scales, along, correlations, normalisation)
    places = [np.s_[:, y, x] for y, x in np.ndindex(2, 3)] if along == "space" else range(4)

    def likeness(one, other):
        lengths = np.linalg.norm(one) * np.linalg.norm(other) if normalisation == "unit" else 1
        return (one * other).sum() / lengths

    for given, own, result in zip(plain(fused), plain(scales), results, strict=True):
        used = {"self": [own], "cross": [given], "both": [own, given]}[correlations]
        matrix = np.array(
            [[sum(likeness(f[a], f[b]) for f in used) for b in places] for a in places]
        )
        if normalisation == "unit":
            matrix /= matrix.sum(axis=1, keepdims=True)
        else:
            matrix = (matrix - matrix.min()) / np.ptp(matrix)
        for row, place in zip(matrix, places, strict=True):
            mixed = sum(share * own[other] for share, other in zip(row, places, strict=True))
            assert np.allclose(result[place], mixed + given[place], atol=1e-4)


def test_equation_13_weights_each_pixel_by_its_class():
    frequency, logits = np.array([0.9, 0.09, 0.01]), torch.randn(1, 3, 2, 2)
    labels = torch.tensor([[[0, 2], [255, 1]]], dtype=torch.uint8)
    total = weights = 0.0
    for y, x, label in [(0, 0, 0), (0, 1, 2), (1, 1, 1)]:
        weight, odds = 1 / math.log(1.02 + frequency[label]), np.exp(plain(logits)[0, :, y, x])
        total, weights = total - weight * math.log(odds[label] / odds.sum()), weights + weight
    loss = SegmentationLoss(load_recipe("abmdrnet").loss, frequency)
    assert loss(logits, labels).item() == pytest.approx(total / weights, 1e-5)


def test_by_default_the_context_modules_sit_on_resnet_50s_levels_3_and_4():
    recipe = load_recipe("abmdrnet")
    with torch.device("meta"):
        network = AbmdrNet(
            NetworkSpec([3, 1], 9, recipe.backbone, False), recipe.network_settings()
        )
    contexts = (network.spatial_context, network.channel_context)
    assert [context.pyramid.merge[0].out_channels for context in contexts] == [512, 1024]
    assert [len(encoder.layer3) for encoder in network.backbone] == [6, 6]
