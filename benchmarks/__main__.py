"""Runs Segue and its peers side by side, and prints each ratio with its spread."""

import argparse
from importlib import import_module

SPEED = (
    "refit",
    "topk",
    "foldin",
    "stream",
    "latency",
    "whole",
    "commands",
    "discovery",
    "http_lists",
    "reading",
    "importing",
)

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=f"only these, of: {', '.join(SPEED)}")
parser.add_argument("--large", action="store_true", help="add the sizes that take a long time")
arguments = parser.parse_args()
if unknown := set(arguments.names) - set(SPEED):
    parser.error(f"there is no benchmark {unknown.pop()}")

missed = []
for name in arguments.names or SPEED:
    for comparison in import_module(f"benchmarks.{name}").run(arguments.large):
        print(comparison, flush=True)
        if not comparison.met:
            missed.append(comparison)
print(f"\nTargets missed: {len(missed)}", *missed, sep="\n")
