"""What the doctor says of experts that cannot contribute."""

import pytest
import yaml

from seg_fusion_ros.doctor.experts import examine_fusion
from seg_fusion_ros.doctor.observation import Observation
from seg_fusion_ros.rig import load_rig
from support.builders import CLASSES, in_process, write_dataset, write_expert, write_rig


def findings(path):
    return examine_fusion(load_rig(path), Observation(live=False))


def with_second(folder, classes=CLASSES, rig_classes=CLASSES, calibrated=True):
    path = write_rig(folder, ["rgb"])
    write_expert(folder / "second", "rgb", classes=classes, calibrated=calibrated)
    content = yaml.safe_load(path.read_text()) | {"classes": list(rig_classes)}
    content["experts"]["second"] = {"model": "second", "cameras": ["rgb"]}
    path.write_text(yaml.safe_dump(content, sort_keys=False))
    return path


@pytest.mark.parametrize(("calibrated", "cause"), [(True, "stands by"), (False, "uncalibrated")])
def test_an_expert_that_can_never_be_fused_is_an_error_until_calibrated(
    tmp_path, calibrated, cause
):
    rig = with_second(tmp_path, calibrated=calibrated)
    (error,) = findings(rig).errors
    assert error.startswith("second can never be fused")
    assert cause in error
    in_process("calibrate", write_dataset(tmp_path / "data"), "--rig", rig)
    assert not findings(rig).errors


def test_those_that_take_over_from_a_pair_or_add_a_class_are_not(tmp_path):
    assert not findings(write_rig(tmp_path / "pair", pair=True)).errors
    rig = with_second(tmp_path, ("other", "person"), (*CLASSES, "person", "dog"), False)
    assert not findings(rig).errors
    assert "no expert can name dog," in findings(rig).warnings[-1]
