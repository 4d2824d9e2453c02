import json
from pathlib import Path
from typing import Annotated, Any

import typer

from benchmarks import accuracy, experts, failover

app = typer.Typer(no_args_is_help=True, add_completion=False)
JsonFile = Annotated[Path | None, typer.Option("--json", help="Also write the figures here.")]


def _report(figures: dict[str, Any], path: Path | None) -> None:
    text = json.dumps(figures, indent=2)
    print(text)
    if path is not None:
        path.write_text(text)


@app.command("accuracy")
def accuracy_command(rig: str, source: str, path: JsonFile = None) -> None:
    """mIoU of each expert and each method on a labelled split."""
    _report(accuracy.measure(rig, source), path)


@app.command("experts")
def experts_command(path: JsonFile = None) -> None:
    """Time per frame of each shipped expert on one core, against its bare network."""
    _report(experts.measure(), path)


@app.command("failover")
def failover_command(rig: str = "indoor", rounds: int = 5, path: JsonFile = None) -> None:
    """The gap in the labels when an expert dies, the time to rejoin, and memory per node."""
    _report(failover.measure(rig, rounds), path)


app()
