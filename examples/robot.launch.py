"""Two robots from one launch file. Each plays the simulator in place of its camera drivers.

ros2 launch examples/robot.launch.py
"""

from launch import LaunchDescription
from launch.actions import GroupAction, IncludeLaunchDescription
from launch.launch_description_sources import PythonLaunchDescriptionSource
from launch.substitutions import PathJoinSubstitution
from launch_ros.actions import PushRosNamespace, SetParameter, SetRemap
from launch_ros.substitutions import FindPackageShare

FUSION = PathJoinSubstitution([FindPackageShare("seg_fusion_ros"), "launch", "fusion.launch.py"])


def robot(name: str, method: str) -> GroupAction:
    return GroupAction(
        [
            PushRosNamespace(name),
            SetRemap("/tf_static", "tf_static"),
            SetRemap("camera/camera/color/image_raw", "front/image_raw"),
            SetParameter("method", method),
            IncludeLaunchDescription(
                PythonLaunchDescriptionSource(FUSION),
                launch_arguments=[("rig", "sim"), ("demo", "true")],
            ),
        ]
    )


def generate_launch_description() -> LaunchDescription:
    return LaunchDescription([robot("robot1", "auto"), robot("robot2", "bayes")])
