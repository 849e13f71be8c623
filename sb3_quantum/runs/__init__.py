"""Run folders: training that can be resumed after any stop, and sweeps of many runs, on one machine or on Slurm."""
