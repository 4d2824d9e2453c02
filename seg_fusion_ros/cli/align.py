"""seg-fusion align"""

from pathlib import Path
from typing import Annotated

import typer
import yaml
from PIL import Image

from seg_fusion_ros.calibration.extrinsics import parse_pairs, parse_position
from seg_fusion_ros.calibration.store import save_rig
from seg_fusion_ros.cli.options import RIG_HELP, Force
from seg_fusion_ros.cli.terminal import console
from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.files.writing import claim_outputs, replacing
from seg_fusion_ros.recording.frames import Still
from seg_fusion_ros.recording.messages import loss_notes
from seg_fusion_ros.recording.sources import open_recording, refuse_writing_into_a_bag
from seg_fusion_ros.rig import JOINT_SUFFIX, Rig, load_rig
from seg_fusion_ros.sensors.drawing import Rgb, displayable
from seg_fusion_ros.sensors.geometry import GeometryError


def align(
    source: Annotated[str, typer.Argument(help="A bag with both cameras, best while parked.")],
    rig: Annotated[str, typer.Option(help=RIG_HELP)],
    camera: Annotated[str, typer.Option(help="The rig's camera to place beside the reference.")],
    out: Annotated[Path, typer.Option(help="The folder for the images and the new rig.")],
    pair: Annotated[
        list[str] | None,
        typer.Option(help="X,Y:X,Y: one thing's pixel in the reference, then in the camera."),
    ] = None,
    fov: Annotated[
        float | None,
        typer.Option(min=2, max=170, help="Degrees across its width, if it has no calibration."),
    ] = None,
    position: Annotated[
        str | None, typer.Option(help="X,Y,Z: metres right, down and ahead of the reference.")
    ] = None,
    at: Annotated[float, typer.Option(min=0, help="The moment, in seconds from the start.")] = 0,
    force: Force = False,
) -> None:
    """Fit a camera's lens and mount from point pairs, and draw its edges over the reference.

    Without pairs, it writes the images on which to pick them.
    """
    from seg_fusion_ros.calibration.extrinsics import align_camera, edge_overlay  # Imports SciPy.

    loaded = load_rig(rig)
    name, reference = _camera_named(camera, loaded), loaded.reference_camera.name
    position_m = parse_position(position) if position else None
    edges, new_rig = out / "edges.png", out / "rig.yaml"
    images = {own: out / f"camera_{own}.png" for own in (reference, name)}
    outputs = (
        [edges, new_rig, new_rig.with_suffix(JOINT_SUFFIX)]
        if pair
        else [*images.values(), out / "edges_before.png"]
    )
    refuse_writing_into_a_bag(out, source)
    claim_outputs(outputs, force)
    with open_recording(source, loaded, [loaded.cameras[own] for own in images]) as recording:
        still = Still(recording, loaded, loaded.cameras[name], at)
        for note in loss_notes(recording):
            console.print(note)

    if not pair:
        for own, path in images.items():
            _save(displayable(still.images[own], still.images[own].size), path)
        try:
            _save(edge_overlay(still, loaded, name), outputs[-1])
            console.print(f"With the rig as it is, {name}'s edges fall as in {outputs[-1]}.")
        except GeometryError:
            console.print(f"{name} is not registered yet.")
        console.print(
            f"Pick about eight things in {images[reference]} and {images[name]}, out to "
            "the corners, near and far. Repeat this command with --pair X,Y:X,Y for each."
        )
        return

    pairs = parse_pairs(pair, still.views[reference].size, still.views[name].size)
    aligned = align_camera(still, loaded, name, pairs, fov, position_m)
    fitted = loaded.with_cameras({name: aligned.entry})
    _save(edge_overlay(still, fitted, name), edges)
    save_rig(fitted, new_rig)
    found = aligned.entry.model_dump(mode="json", include={"lens", "mount"}, exclude_none=True)
    errors = ", ".join(f"{error_px:.1f}" for error_px in aligned.errors_px)
    console.print(f"Error of each pair, in {name}'s pixels: {errors}")
    if unmeasured := len(pair) - aligned.measured:
        console.print(
            f"Pairs without depth, taken to lie at {aligned.assumed_m:.3g} m: {unmeasured}."
        )
    if not aligned.placed:
        console.print(
            "These pairs do not fix the camera's position, so the fit holds at their distance "
            "only. Measure it, and give it as --position."
        )
    console.print(
        yaml.safe_dump({"cameras": {name: found}}, default_flow_style=None, sort_keys=False)
    )
    console.print(f"Check {edges}. Then use {new_rig}, or add the lines above to your rig.")


def _camera_named(typed: str, rig: Rig) -> str:
    reference = rig.reference_camera
    others = [name for name in rig.cameras if name != reference.name]
    name = typed if typed in others else next((n for n in others if n.lower() == typed.lower()), "")
    if not name:
        raise SetupError(
            f"--camera: give one of [{', '.join(others)}]; {reference.name} is the reference"
        )
    parent = rig.file.cameras[reference.name].parent
    while parent:
        if parent == name:
            raise SetupError(f"the rig places {reference.name} by {name}; remove that first")
        parent = rig.file.cameras[parent].parent
    return name


def _save(image: Rgb, path: Path) -> None:
    with replacing(path) as draft:
        Image.fromarray(image).save(draft)
