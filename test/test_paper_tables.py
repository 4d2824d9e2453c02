import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from support.layouts import write_mfnet

torch = pytest.importorskip("torch", reason="needs the torch extra")
ROOT = Path(__file__).parents[1]


def test_its_miou_is_the_papers_own(real_data):
    from benchmarks.papers.study import Score

    vectors = json.loads((real_data / "vectors/cityscapes-confusions.json").read_text())
    for name, counts in vectors["test"].items():
        miou = Score.of(np.array(counts), vectors["classes"]).means("mIoU")["mIoU"]
        assert miou == pytest.approx(100 * vectors["test_miou_as_published"][name])


def test_each_row_of_the_ablation_is_another_network_and_the_last_is_the_default():
    from benchmarks.papers.zhang import ABLATION, switches
    from seg_fusion_ros.networks.abmdrnet import AbmdrNet
    from seg_fusion_ros.networks.network import NetworkSpec
    from seg_fusion_ros.training.recipe import load_recipe

    outputs = set()
    for row in ABLATION:
        changes = [*switches(row), "settings.auxiliary_backbone=test_resnet"]
        settings = load_recipe("abmdrnet", None, changes).network_settings()
        torch.manual_seed(0)
        network = AbmdrNet(NetworkSpec([3, 1], 4, "test_resnet", False), settings)
        logits, own_loss = network.supervised(torch.rand(2, 3, 49, 50), torch.rand(2, 1, 49, 50))
        (logits.square().mean() + own_loss).backward()
        assert all(p.grad is not None for p in network.parameters() if p.requires_grad), row
        assert (own_loss > 0) == (row != "BS")
        outputs.add(logits.sum().item())
    assert len(outputs) == 11
    assert load_recipe("abmdrnet", None, switches(row)) == load_recipe("abmdrnet")


def test_one_command_goes_from_the_published_layout_to_a_table(tmp_path):
    command = [sys.executable, "-m", "benchmarks.papers", "zhang-2", write_mfnet(tmp_path / "mf")]
    small = ["backbone=test_resnet", "settings.auxiliary_backbone=test_resnet", "pretrained=no"]
    for change in [*small, "size=64x48", "steps=40", "batch=2", "validations=1"]:
        command += ["--set", change]
    result = subprocess.run([*command, "--out", tmp_path], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    table = json.loads((tmp_path / "zhang-2.json").read_text())
    assert list(table) == ["unlabelled", "car", "person", "mean"]
    assert f"{table['mean']['IoU']:.2f}" in result.stdout
    assert table["mean"]["IoU"] > 50
