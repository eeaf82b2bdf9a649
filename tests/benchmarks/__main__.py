"""`python -m tests.benchmarks [GROUP ...]` prints the tables of docs/performance.md."""

import argparse
import re
from pathlib import Path

from onnx_bev._compute.threads import CORES
from onnx_bev._ops.registry import OPERATORS
from tests.benchmarks import frames, release, scaling, sparse, startup, versus, workloads
from tests.benchmarks.harness import first_calls, medians
from tests.ops.support import declared


def measure(row):
    result, memory = first_calls(row.ours)
    memories = []
    for peer in row.peers.values():
        theirs, used = first_calls(peer)
        memories.append(used)
        if row.check:
            row.check(result, theirs)
    mine, *others = medians([row.ours, *row.peers.values()])
    best, name, used = min(zip(others, row.peers, memories, strict=True))
    rest = "".join(
        f"; {other}: {ms:.3g} ms"
        for other, ms in zip(row.peers, others, strict=True)
        if other != name
    )
    target = (
        "" if row.target is None else f"{row.target:.2g}" if row.target < 10 else f"{row.target:g}"
    )
    target += " **missed**" if row.target and best / mine < row.target else ""
    cells = (
        row.name,
        name + rest,
        *(f"{float(f'{x:.3g}'):g}" for x in (mine, best, best / mine)),
        target,
        f"{memory:.0f} / {used:.0f}",
    )
    print(f"| {' | '.join(cells)} |", flush=True)


def main():
    by_operator = {op.function_name: declared(op, "benchmark") for op in OPERATORS}
    versus_groups, *others = (
        {group.__name__: group for group in module.GROUPS}
        for module in (versus, frames, release, sparse, scaling)
    )
    tables = [
        versus_groups | {name: group for name, group in by_operator.items() if group},
        *others,
    ]
    names = [*(name for table in tables for name in table), "first_boxes", "startup"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "groups", nargs="*", metavar="GROUP", help=f"default: all of {', '.join(names)}"
    )
    chosen = parser.parse_args().groups or names
    if not set(chosen) <= set(names):
        parser.error(f"the groups are {', '.join(names)}")
    cpu = Path("/proc/cpuinfo").exists() and re.search(
        r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()
    )
    print(
        f"{cpu[1] if cpu else 'CPU'}, {CORES} cores; {'recorded' if workloads.REAL else 'generated'} rig and sweeps"
    )
    for table in tables:
        groups = [group for name, group in table.items() if name in chosen]
        if groups:
            print(
                "\n| Work | Peer | Ours, ms | Peer, ms | Peer / ours | Target | Peak MB, ours / peer |"
            )
            print("| --- " * 7 + "|")
        for group in groups:
            for row in group():
                measure(row)
    if "first_boxes" in chosen:
        release.report_first_boxes()
    if "startup" in chosen:
        startup.report()


if __name__ == "__main__":
    main()
