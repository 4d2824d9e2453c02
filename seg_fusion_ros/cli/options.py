"""Options that several subcommands take."""

from pathlib import Path
from typing import Annotated

import typer

from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.names import GROUND_TRUTH, rooted
from seg_fusion_ros.recording.faults import KINDS

RIG_HELP = "A rig file, or indoor, street, sim or sim_unaligned."
Force = Annotated[bool, typer.Option("--force", help="Replace outputs that exist already.")]
Faults = Annotated[
    list[str] | None,
    typer.Option(
        help="Inject EXPERT:KIND, as in rgb:noise, rgb:blur=0.5 (severity) or rgb:black@2-5 "
        f"(seconds). Repeatable. Kinds: {', '.join(KINDS)}."
    ),
]
RobotNamespace = Annotated[
    str, typer.Option(help="The namespace of the rig's relative topics, as if it were pushed.")
]
LabelsFolder = Annotated[
    Path | None, typer.Option(help="A bag's ground truth: CVAT's export, or images named by stamp.")
]
LabelsTopic = Annotated[
    str | None, typer.Option(help=f"A bag's ground truth topic. Default: {GROUND_TRUTH}.")
]


def names_in(text: str) -> list[str]:
    return text.replace(",", " ").split()


def labels_origin(folder: Path | None, topic: str | None) -> Path | str | None:
    if folder and topic:
        raise SetupError("give the ground truth with --labels or with --labels-topic, not both")
    return rooted(topic) if topic else folder
