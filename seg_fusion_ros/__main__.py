"""The entry point of `seg-fusion`. It imports no library until it can explain a missing one."""

import os
import sys

from seg_fusion_ros.errors import EXIT_BAD_INPUT, SetupError, explaining_imports
from seg_fusion_ros.launching import NO_TELEMETRY


def main() -> None:
    os.environ.update(NO_TELEMETRY | os.environ)
    try:
        with explaining_imports():
            from seg_fusion_ros.cli.main import app, run_reporting_errors

            run_reporting_errors(app, "seg-fusion")
    except SetupError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(EXIT_BAD_INPUT)


if __name__ == "__main__":
    main()
