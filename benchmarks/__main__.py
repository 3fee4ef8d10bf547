"""python -m benchmarks [TABLE ...] prints the tables of docs/performance.md."""

import importlib
import sys

from benchmarks.timing import print_table

TABLES = {
    "annealing": "sampling",
    "tempering": "sampling",
    "scaling": "sampling",
    "solving": "sampling",
    "exact": "states",
    "latency": "states",
}

for name in sys.argv[1:] or TABLES:
    if name not in TABLES:
        sys.exit(f"unknown table {name!r}; choose from {', '.join(TABLES)}")
    print(f"\n## {name}\n")
    print_table(getattr(importlib.import_module(f"benchmarks.{TABLES[name]}"), name)())
