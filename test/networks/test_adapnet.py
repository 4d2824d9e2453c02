import pytest

torch = pytest.importorskip("torch", reason="needs the torch extra")

from seg_fusion_ros.networks.adapnet import (
    AdapNet,
    AdapNetSettings,
    TwoScales,
    deepened_stem,
)
from seg_fusion_ros.networks.network import NetworkSpec


def test_its_blocks_have_the_published_dilations_and_an_output_stride_of_16():
    with torch.device("meta"):
        resnet = AdapNet(NetworkSpec([3], 12, "resnet50", False), AdapNetSettings()).backbone
        block7, block16 = resnet(torch.zeros(2, 3, 384, 768))
    assert (block7.shape[1:], block16.shape[1:]) == ((512, 48, 96), (2048, 24, 48))
    blocks = [*resnet.layer1, *resnet.layer2, *resnet.layer3, *resnet.layer4]
    dilations = [
        (number, *(half.dilation[0] for half in block.conv2.halves))
        for number, block in enumerate(blocks, 1)
        if isinstance(block.conv2, TwoScales)
    ]
    assert dilations[:5] == [(7, 1, 2), (10, 1, 2), (11, 1, 4), (12, 1, 8), (13, 1, 16)]
    assert dilations[5:] == [(14, 2, 4), (15, 2, 8), (16, 2, 16)]


@pytest.mark.parametrize("channels", [1, 3])
def test_the_added_first_layer_keeps_what_a_pretrained_stem_computes(channels):
    torch.manual_seed(0)
    stem, image = (
        torch.nn.Conv2d(channels, 64, 7, 2, 3, bias=False),
        torch.randn(1, channels, 33, 40),
    )
    expected = stem(image)
    assert (deepened_stem(stem).eval()(image) - expected).std() < 0.02 * expected.std()
