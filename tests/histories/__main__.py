"""Check gmonk against the twin database on generated histories. Exits with 1 if any result is wrong."""

import argparse
import multiprocessing
import os
import queue
import sys
import tempfile
import time
from pathlib import Path

from gmonk_demo.sandbox import Cluster
from tests.histories.databases import SERVER_SETTINGS
from tests.histories.search import FLOOR, FLOOR_UNDER_LATER_WRITES, Findings, Searcher, batches
from tests.histories.strategies import KINDS


def work(todo, done, shrink_seconds):
    """Each worker has a server of its own, since a slot decodes the WAL of every database."""
    with (
        Cluster(SERVER_SETTINGS) as cluster,
        tempfile.TemporaryDirectory() as folder,
        Searcher(cluster, Path(folder), shrink_seconds) as searcher,
    ):
        for batch in iter(todo.get, None):
            done.put((batch, searcher.search(batch)))


def progress(total, started):
    tally = total.tally
    left_out = sum(count for name, count in tally.items() if name.startswith("left out"))
    return (
        f"{tally['histories']} histories in {time.monotonic() - started:.0f} s: {tally['wrong']} wrong "
        f"({len(total.failures)} distinct), {left_out} cut short as beyond any journal; ready {total.share():.0%}, "
        f"and {total.share(' under later writes'):.0%} under later writes"
    )


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.histories", description=__doc__)
    parser.add_argument("--count", type=int, default=10_000, help="how many histories (default: %(default)s)")
    parser.add_argument("--seed", default="0", help="another seed gives other histories (default: %(default)s)")
    parser.add_argument("--workers", type=int, default=os.cpu_count(), help="processes (default: %(default)s)")
    parser.add_argument("--batch", type=int, default=40, help="histories on each schema (default: %(default)s)")
    parser.add_argument("--kind", choices=list(KINDS), help="play only this kind's share of the histories")
    parser.add_argument("--shrink", type=float, default=10, help="seconds for each failure (default: %(default)s)")
    args = parser.parse_args()
    if min(args.count, args.workers, args.batch - 1) < 1:
        parser.error("--count and --workers must be at least 1, and --batch at least 2")
    wanted = [batch for batch in batches(args.count, args.seed, args.batch) if args.kind in (None, batch.kind)]
    todo, done = multiprocessing.Queue(), multiprocessing.Queue()
    workers = [multiprocessing.Process(target=work, args=(todo, done, args.shrink)) for _ in range(args.workers)]
    for worker in workers:
        worker.start()
    for batch in wanted + [None] * len(workers):
        todo.put(batch)
    total, started, remaining = Findings(), time.monotonic(), len(wanted)
    while remaining and (any(worker.is_alive() for worker in workers) or not done.empty()):
        try:
            batch, findings = done.get(timeout=1)
        except queue.Empty:
            continue
        remaining -= 1
        for failure in total.add(findings):
            print(f"\n# Batch {batch.seed}, {batch.kind}\n{failure}\n")
        print(progress(total, started), flush=True)
    for worker in workers:
        worker.join()
    for name, count in sorted(total.tally.items()):
        print(f"{count:8} {name}")
    if remaining:
        print(f"A worker failed, and {remaining} batches were not played.")
    if not total.meets_floor:
        print(f"Too few are ready: the floor is {FLOOR:.0%}, and {FLOOR_UNDER_LATER_WRITES:.0%} under later writes.")
    return bool(remaining or total.tally["wrong"] or not total.meets_floor)


if __name__ == "__main__":
    sys.exit(main())
