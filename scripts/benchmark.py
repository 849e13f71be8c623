"""Print the ratios in docs/performance.md: ``python scripts/benchmark.py [PART...]``. Run nothing else meanwhile.

The parts ``circuit`` and ``cartpole`` compare with other simulators, which the extra ``peers`` installs.
"""

import argparse
import subprocess
import sys
from pathlib import Path

PARTS = ("circuit", "start", "training", "policies", "commands", "wide", "noise", "cartpole", "gpu")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; by default all")
    parts = parser.parse_args().parts or PARTS
    if unknown := set(parts) - set(PARTS):
        parser.error(f"there is no part {', '.join(unknown)}; there are {', '.join(PARTS)}")
    failed = False
    for part in parts:  # each in a process of its own, as each sets the threads
        print(f"\n## {part}", flush=True)
        process = subprocess.run([sys.executable, "-m", f"benchmarks.{part}"], cwd=Path(__file__).parent)
        failed |= process.returncode != 0
    sys.exit(failed)
