"""The nodes' executables. As a module, it starts the node that the first argument names.

It imports no library until the process has its environment, and can explain a missing one.
"""

import sys
from contextlib import suppress
from importlib import import_module

from seg_fusion_ros.errors import EXIT_BAD_INPUT, SegFusionError, explaining_imports
from seg_fusion_ros.launching import adopt_node_environment


def fusion_node() -> None:
    _start("fusion")


def expert_node() -> None:
    _start("expert")


def _start(module: str) -> None:
    try:
        with suppress(KeyboardInterrupt), explaining_imports():
            adopt_node_environment()
            import_module(f"{__package__}.{module}").main()
    except SegFusionError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(EXIT_BAD_INPUT)


if __name__ == "__main__":
    _start(sys.argv[1])
