"""Registers the subcommands and turns our errors into one line."""

import os
import signal
import sys
import threading

import typer

from seg_fusion_ros.cli.align import align
from seg_fusion_ros.cli.calibrate import calibrate, restore
from seg_fusion_ros.cli.doctor import doctor
from seg_fusion_ros.cli.evaluate import evaluate
from seg_fusion_ros.cli.extract import extract
from seg_fusion_ros.cli.models import import_model, train
from seg_fusion_ros.cli.running import demo, pack, play, run
from seg_fusion_ros.errors import EXIT_BAD_INPUT, SegFusionError

_REPEAT_AFTER_S = 0.01

app = typer.Typer(
    help="Calibrated fusion of semantic segmentation from RGB, depth and thermal cameras.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    demo,
    run,
    doctor,
    align,
    play,
    pack,
    import_model,
    extract,
    train,
    calibrate,
    restore,
    evaluate,
):
    app.command()(command)


def run_reporting_errors(program: typer.Typer, name: str) -> None:
    # Unwind as for Ctrl-C, so that nodes are stopped and half-written files are removed.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) is signal.SIG_DFL:  # A closed terminal, unless under nohup.
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    sys.unraisablehook = _repeat_lost_interrupt
    try:
        program(prog_name=name)
    except (SegFusionError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(EXIT_BAD_INPUT)


def _repeat_lost_interrupt(lost: "sys.UnraisableHookArgs") -> None:
    """Python drops a Ctrl-C that lands in a finaliser or a C callback, as while numba compiles."""
    if issubclass(lost.exc_type, KeyboardInterrupt):
        threading.Timer(_REPEAT_AFTER_S, os.kill, (os.getpid(), signal.SIGINT)).start()
    else:
        sys.__unraisablehook__(lost)
