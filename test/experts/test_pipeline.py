import numpy as np
import pytest

from seg_fusion_ros.errors import MessageError
from seg_fusion_ros.experts.backends import open_alone
from seg_fusion_ros.experts.camera_input import CameraFrame
from seg_fusion_ros.experts.pipeline import ExpertPipeline
from seg_fusion_ros.recording.messages import header_message, image_message
from seg_fusion_ros.rig import load_rig
from support.builders import bands, write_rig


@pytest.fixture
def pipeline(tmp_path):
    rig = load_rig(write_rig(tmp_path))
    config = rig.config_of("rgb")
    return ExpertPipeline(config, open_alone(config), rig.geometry())


def frame(pipeline, pixels, stamp_s, encoding="rgb8"):
    message = image_message(pixels, encoding, header_message(round(stamp_s * 1e9), "camera"))
    return [CameraFrame(pipeline.config.cameras[0], message, 0)]


def test_a_frame_becomes_a_tensor_with_its_stamp_and_view(pipeline):
    output = pipeline.process(frame(pipeline, bands()["rgb"], 7))
    assert (output.stamp_ns, output.view.frame_id, output.view.size) == (7e9, "camera", (64, 48))
    assert set(np.unique(output.tensor.argmin(axis=2))) == set(np.unique(bands()["labels"]))


def test_a_malformed_frame_is_refused_and_the_next_one_served(pipeline):
    with pytest.raises(MessageError, match="yuv9"):
        pipeline.process(frame(pipeline, bands()["rgb"], 1, "yuv9"))
    assert pipeline.process(frame(pipeline, bands()["rgb"], 2)).tensor is not None


def test_blindness_outlasts_a_frame_only_in_a_stream(pipeline):
    assert pipeline.process(frame(pipeline, 0 * bands()["rgb"], 1)).tensor is None
    assert pipeline.process(frame(pipeline, bands(1)["rgb"], 1.1)).tensor is None
    assert pipeline.process_alone(frame(pipeline, bands(2)["rgb"], 1.2)).tensor is not None


def test_a_frame_that_is_only_checked_leaves_no_old_tensor_for_its_repeat(pipeline):
    first = pipeline.process_alone(frame(pipeline, bands(0)["rgb"], 1)).tensor
    checked = pipeline.process_alone(frame(pipeline, bands(9)["rgb"], 2), infer=False)
    assert (checked.health.usable, checked.tensor) == (True, None)
    again = pipeline.process_alone(frame(pipeline, bands(9)["rgb"], 3)).tensor
    assert not np.array_equal(again, first)
