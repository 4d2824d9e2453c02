"""Sources of frames: data set folders, bags and the simulator."""
