import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.papers import blum, zhang
from benchmarks.papers.study import Study, Table
from seg_fusion_ros.cli.main import run_reporting_errors
from seg_fusion_ros.cli.terminal import print_table
from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.files.writing import replacing

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command()
def reproduce(
    table: Annotated[str, typer.Argument(help="blum-1 to blum-5, zhang-1, zhang-2, dead-camera.")],
    dataset: str,
    out: Annotated[Path, typer.Option(help="For the experts, their rigs and TABLE.json.")],
    depth_dataset: Annotated[str, typer.Option(help="For blum-4: where depth learns.")] = "",
    changes: Annotated[
        list[str] | None, typer.Option("--set", help="Change every recipe, as in steps=500.")
    ] = None,
) -> None:
    """Train, calibrate and score all that a table needs. Repeat the command to resume."""
    tables: dict[str, Callable[[Study], Table]] = {
        "blum-1": blum.table_1,
        "blum-2": blum.table_2,
        "blum-3": blum.table_3,
        "blum-4": partial(blum.table_4, depth_dataset=depth_dataset),
        "blum-5": blum.table_5,
        "zhang-1": zhang.table_1,
        "zhang-2": zhang.table_2,
        "dead-camera": zhang.dead_camera,
    }
    if (table := table.lower()) not in tables:
        raise SetupError(f"'{table}' is not one of {', '.join(tables)}")
    if bool(depth_dataset) != (table == "blum-4"):
        raise SetupError("--depth-dataset: blum-4 needs it, and no other table takes it")
    figures = tables[table](Study(dataset, out, changes or []))
    with replacing(out / f"{table}.json") as draft:
        draft.write_text(json.dumps(figures, indent=2) + "\n")
    columns = list(dict.fromkeys(column for row in figures.values() for column in row))
    cells = [[f"{row[c]:.2f}" if c in row else "" for c in columns] for row in figures.values()]
    print_table(["", *columns], [[name, *row] for name, row in zip(figures, cells, strict=True)])


run_reporting_errors(app, "python -m benchmarks.papers")
