"""The shipped experts."""

import pytest

from seg_fusion_ros.experts.model import Model
from seg_fusion_ros.files.folders import models_folder
from seg_fusion_ros.rig import load_rig

RIGS = {
    "indoor": ["rgb", "depth"],
    "street": ["rgb", "thermal"],
    "sim": ["rgb", "depth", "thermal"],
}


@pytest.mark.parametrize("name", RIGS)
def test_each_is_calibrated_on_val_for_its_weights_and_says_how_it_was_made(name):
    rig = load_rig(name)
    assert rig.expert_names == RIGS[name]
    joint = rig.joint_calibration()
    assert len(joint.subsets) == 2 ** len(RIGS[name]) - 1
    assert joint.source.endswith("/val")
    for expert in rig.expert_names:
        card = rig.card_of(expert)
        Model(rig.folder_of(expert), card)
        assert card.classes == rig.classes()
        assert card.calibration.weights_sha256 == card.weights.sha256
        assert joint.weights_sha256[expert] == card.weights.sha256
        assert card.calibration.source.endswith("/val")
        assert card.provenance.command.startswith("seg-fusion train ")
        assert name == "sim" or "Check the data set's terms" in card.provenance.credit
        assert b"site-packages" not in (rig.folder_of(expert) / card.weights.file).read_bytes()


def test_together_they_are_under_20_mb():
    assert sum(path.stat().st_size for path in models_folder().glob("*/*")) < 20e6
