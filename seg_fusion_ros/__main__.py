"""`python -m seg_fusion_ros` is `seg-fusion`."""

from seg_fusion_ros.cli.main import main

main()
