"""python -m benchmarks [--write] [TABLE ...] measures the tables of docs/performance.md.

survey=PATTERN prints only the survey's rows that match.
"""

import importlib
import re
import sys
from pathlib import Path

from benchmarks.timing import markdown

TABLES = {
    "survey": "survey",
    "annealing": "sampling",
    "tempering": "sampling",
    "scaling": "sampling",
    "solving": "sampling",
    "marginals": "inference",
    "networks": "inference",
    "gradients": "learning",
    "fits": "learning",
    "objective": "circuits",
    "thermalizing": "circuits",
    "closed": "annealers",
    "opened": "annealers",
    "look_alikes": "annealers",
    "cim": "stickers",
    "statistics": "stickers",
    "panels": "panels",
    "new_panels": "panels",
    "latency": "waits",
    "notebooks": "waits",
}

PAGE = Path(__file__).parents[1] / "docs/performance.md"

for word in [word for word in sys.argv[1:] if word != "--write"] or TABLES:
    name, *pattern = word.split("=", 1)
    if name not in TABLES:
        sys.exit(f"unknown table {name!r}; choose from {', '.join(TABLES)}")
    print(f"\n## {name}\n")
    table = ""
    for line in markdown(getattr(importlib.import_module(f"benchmarks.{TABLES[name]}"), name)(*pattern)):
        print(line, flush=True)
        table += line + "\n"
    if table and not pattern and "--write" in sys.argv:
        page = PAGE.read_text(encoding="utf-8")
        old = re.search(rf"<!-- {name} -->\n((?:\|.*\n)*)", page)
        PAGE.write_text(page[: old.start(1)] + table + page[old.end(1) :], encoding="utf-8")
