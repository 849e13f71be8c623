"""Run folders: training that survives being killed, and sweeps of it."""
