"""Starts the node that the first argument names: expert, fusion or player."""

import sys
from importlib import import_module

from seg_fusion_ros.errors import EXIT_BAD_INPUT, SetupError
from seg_fusion_ros.libraries import explaining_imports

try:
    with explaining_imports():
        import_module(f"{__package__}.{sys.argv[1]}").main()
except SetupError as error:
    print(f"error: {error}", file=sys.stderr)
    sys.exit(EXIT_BAD_INPUT)
