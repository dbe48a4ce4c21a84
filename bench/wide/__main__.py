"""Prints each feature's cost on a small input, on ten times that, and how it grew. Needs two idle cores."""

import argparse
import os

import uvloop

from bench.wide import batches, stage, stored, tools, turns

GROUPS = {
    "turns": turns.rows,
    "tools": tools.rows,
    "outcomes": batches.outcome_rows,
    "stored": stored.rows,
    "replay": batches.replay_rows,
}


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=GROUPS)
    parser.add_argument("--fleet", action="store_true", help="on PostgreSQL and Redis")
    options = parser.parse_args()
    print(f"load average at the start: {os.getloadavg()[0]:.1f}\n")
    print(f"| {'work':<66} | {'unit':<6} | {'small':>8} | {'10x':>8} | growth |\n|---|---|---|---|---|")
    with stage.set_up(options.fleet) as ready:
        for name in options.only:
            async for work, unit, small, large in GROUPS[name](ready):
                figures = f"{_figure(small):>8} | {_figure(large):>8} | {large / small:>6.1f}"
                print(f"| {work:<66} | {unit:<6} | {figures} |", flush=True)


def _figure(value):
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"


uvloop.run(main())
