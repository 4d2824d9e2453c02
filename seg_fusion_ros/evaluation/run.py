"""A rig and a recording, opened together: the survey, and each expert's network."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from seg_fusion_ros.data.bags.reading import Bag
from seg_fusion_ros.data.recording import Recorded, Recording, camera_kinds
from seg_fusion_ros.data.sources import open_recording
from seg_fusion_ros.errors import FileError, SetupError
from seg_fusion_ros.evaluation.progress import Progress, silent, tracked
from seg_fusion_ros.evaluation.shelf import Shelf, open_shelf
from seg_fusion_ros.evaluation.survey import Survey, survey
from seg_fusion_ros.evaluation.truth import Truth
from seg_fusion_ros.experts.classes import class_order
from seg_fusion_ros.experts.pipeline import Expert
from seg_fusion_ros.experts.tensor import Tensor
from seg_fusion_ros.names import GROUND_TRUTH
from seg_fusion_ros.rig import Rig
from seg_fusion_ros.sensors.health import Weight
from seg_fusion_ros.sensors.picture import Picture


class Network:
    """An expert's live pipeline, run once for each distinct picture."""

    def __init__(self, rig: Rig, name: str, shelf: Shelf) -> None:
        self.card = rig.card_of(name)
        try:
            self.order = class_order(self.card.class_names, rig.class_names())
        except ValueError as error:
            raise FileError(
                f"{rig.path}: experts.{name}.model: has other classes than the rig: it {error}"
            ) from error
        self.runs = 0
        self.needed_again: set[str] = set()
        """The fingerprints of the pictures whose tensors are worth keeping."""
        threads = rig.file.experts[name].threads
        self._expert = Expert(rig.folder_of(name), self.card, rig.device_of(name), threads)
        self._name, self._shelf = name, shelf

    def infer(self, pictures: Sequence[Picture], weight: Weight) -> Tensor:
        fingerprint = pictures[0].fingerprint() if self.needed_again else ""
        key = (self._name, fingerprint, pictures[0].intrinsics)
        if key in self._shelf:
            return self._shelf.get(key)
        self.runs += 1
        tensor = self._expert.infer(pictures, weight)
        if fingerprint in self.needed_again:
            self._shelf.put(key, tensor)
        return tensor


@dataclass(frozen=True)
class Run:
    rig: Rig
    recording: Recording
    survey: Survey
    networks: dict[str, Network]
    """By expert, the reference first."""
    shelf: Shelf
    progress: Progress

    def camera_messages(self, what: str) -> Iterator[Recorded]:
        kinds = camera_kinds([feed.camera for feed in self.survey.feeds.values()])
        return tracked(
            self.recording.messages(kinds), self.progress, what, self.recording.count(kinds)
        )

    def require_labels(self, purpose: str, frames: int = 1) -> None:
        if (found := len(self.survey.labelled)) < frames:
            topics = ""
            if isinstance(self.recording, Bag) and not found:
                topics = f" ({self.recording.lacking([GROUND_TRUTH])})"
            raise FileError(
                f"{self.recording.name}: has {found} labelled frames; {purpose} needs {frames}. "
                f"Give labels with --labels or --labels-topic{topics}"
            )


@contextmanager
def open_run(
    rig: Rig,
    source: str,
    experts: Sequence[str] = (),
    labels: Path | str | None = None,
    progress: Progress = silent,
    labelled_only: bool = False,
) -> Iterator[Run]:
    """`labels` is a folder of images named by stamp, or a topic."""
    names = rig.in_order(experts)
    cameras = [rig.camera_of(name) for name in names]
    with open_shelf() as shelf, open_recording(source, cameras, labelled_only) as recording:
        if labels is not None and not isinstance(recording, Bag):
            raise SetupError(f"{source}: a split has its own labels; --labels is for bags")
        if isinstance(labels, str) and isinstance(recording, Bag) and recording.lacking([labels]):
            raise FileError(recording.lacking([labels]))
        networks = {name: Network(rig, name, shelf) for name in names}
        found = survey(
            rig, names, recording, Truth(rig, source, shelf, labels or GROUND_TRUTH), progress
        )
        for name, network in networks.items():
            network.needed_again |= found.feeds[name].recurring()
        yield Run(rig, recording, found, networks, shelf, progress)
