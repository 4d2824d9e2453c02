"""A stage that is slower than the camera works on the newest frame, so nothing piles up."""

from dataclasses import replace

import pytest
from diagnostic_msgs.msg import DiagnosticStatus

from seg_fusion_ros.launching.plan import Plan
from seg_fusion_ros.nodes import messages
from seg_fusion_ros.rig import load_rig
from seg_fusion_ros.sensors.camera import header_stamp_ns
from support.builders import write_rig

SLOWED = """
import runpy, time
from seg_fusion_ros.{module} import {owner} as owner
work = owner.{method}
owner.{method} = lambda *given, **named: time.sleep(0.2) or work(*given, **named)
runpy.run_module("{main}", run_name="__main__")
"""


@pytest.mark.parametrize(
    ("node", "stage", "topic"),
    [
        ("expert_rgb", "experts.pipeline:Expert:infer", "labels"),
        ("fusion", "fusion.engine:Engine:fuse", "labels"),
        ("fusion", "sensors.drawing:Palette:overlay", "overlay"),
    ],
)
def test_frames_are_skipped_and_not_queued(graph, tmp_path, node, stage, topic):
    graph.period_s, shot_ns = 1 / 30, []
    graph.add_cameras("rgb")
    graph.each_tick.append(shot_ns.append)
    graph.listen("overlay")
    for process in Plan(load_rig(write_rig(tmp_path, ["rgb"]))).graph():
        if process.name == node:
            python, _, main, *arguments = process.program
            parts = dict(zip(("module", "owner", "method"), stage.split(":"), strict=True))
            script = SLOWED.format(main=main, **parts)
            process = replace(process, program=(python, "-c", script, *arguments))
        graph.supervisor.start(process)
    graph.fuses("rgb")
    graph.next(topic, count=2)
    graph.next(topic, count=15)
    # A queue would answer frame after frame, ever further behind the camera.
    answered = [shot_ns.index(header_stamp_ns(message)) for message in graph.received[topic]]
    assert answered[-1] - answered[0] > 3 * len(answered)
    assert answered[-1] - answered[-4] > 6
    beat = graph.next("heartbeats")
    assert beat.level == DiagnosticStatus.OK
    assert node == "fusion" or int(messages.values_of(beat)["skipped_frames"]) > 30
