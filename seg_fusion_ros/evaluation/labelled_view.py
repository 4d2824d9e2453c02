"""Which camera's view the ground truth is in. Every expert is registered into that view."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from seg_fusion_ros.errors import FileError
from seg_fusion_ros.evaluation.truth import Labels
from seg_fusion_ros.sensors.geometry import Geometry, GeometryError, View
from seg_fusion_ros.sensors.picture import same_view
from seg_fusion_ros.sensors.poses import frame_name


def labelled_view(
    labels: Iterable[Labels], views: Sequence[View], geometry: Geometry, exact: bool
) -> View | None:
    """`views` start with the reference's. Unless `exact`, labels may be a picture scaled."""
    first: tuple[Labels, View] | None = None
    for entry in labels:
        view = _view_of(entry, views, exact)
        first = first or (entry, view)
        with suppress(GeometryError):
            if geometry.relate(view, first[1]) is None:
                continue
        raise FileError(
            f"{entry.place}: fits {view.topic}, but {first[0].place} fits {first[1].topic}, which "
            "has another view; draw all labels on one camera's pictures"
        )
    return first[1] if first else None


def _view_of(labels: Labels, views: Sequence[View], exact: bool) -> View:
    own_frame = [v for v in views if frame_name(v.frame_id) == frame_name(labels.frame_id)]
    for candidates in (own_frame if labels.frame_id else [], views):
        fitting = [view for view in candidates if view.size == labels.size]
        if not exact:
            fitting += [view for view in candidates if same_view(view.size, labels.size)]
        if fitting:
            return fitting[0]
    pictures = " or ".join(dict.fromkeys(f"{view.size[0]}x{view.size[1]}" for view in views))
    raise FileError(
        f"{labels.place}: {labels.size[0]}x{labels.size[1]} is another shape than the "
        f"pictures' {pictures}; save labels at a camera's size"
    )
