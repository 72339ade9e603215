"""`make bench`, or `python -m tests.benchmarks [NAME ...]`. Run it on an otherwise idle machine."""

import argparse
import compileall
import sys
import tempfile
from pathlib import Path

import gmonk
from gmonk_demo.sandbox import Cluster
from tests.benchmarks import (
    bounded,
    capture,
    finding,
    floors,
    operating,
    recovery,
    saved_rows,
    sessions,
    sustained,
    undo,
    wide,
    writers,
)
from tests.benchmarks.harness import Bench

MODULES = writers, floors, sustained, sessions, capture, undo, recovery, saved_rows, wide, finding, operating, bounded
BENCHMARKS = {work.__name__: work for module in MODULES for work in module.BENCHMARKS}
SETTINGS = {"shared_buffers": "1GB", "max_wal_size": "8GB", "max_locks_per_transaction": 256}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
parser.add_argument("--scale", type=float, default=1, help="multiplies the sizes; the targets are for 1")
parser.add_argument("--rounds", type=int, default=3)
options = parser.parse_args()
if unknown := set(options.names) - BENCHMARKS.keys():
    parser.error(f"no such benchmark: {', '.join(unknown)}")

compileall.compile_dir(Path(gmonk.__file__).parent, quiet=1)  # as pip does for a wheel
missed = False
for name in options.names or BENCHMARKS:
    with tempfile.TemporaryDirectory() as folder, Cluster(SETTINGS) as cluster:
        for figure in BENCHMARKS[name](Bench(cluster, Path(folder), options.scale, options.rounds)):
            print(figure, flush=True)
            missed |= figure.missed
sys.exit(missed)
