"""Write planted_200.maxcut, a weighted max-cut problem whose best cut is known."""

from pathlib import Path

import networkx as nx

import qbmlab as ql

instance = ql.frustrated_loops(nx.grid_2d_graph(10, 20, periodic=True), alpha=0.3, seed=0)
number = {node: k for k, node in enumerate(instance.variables, start=1)}
edges = sorted((*sorted((number[u], number[v])), int(w)) for (u, v), w in instance.bqm.quadratic.items())
rows = [(len(number), len(edges)), *edges]
Path(__file__).with_name("planted_200.maxcut").write_text("".join(" ".join(map(str, row)) + "\n" for row in rows))
print("largest cut:", (sum(w for _, _, w in edges) - instance.optimum) / 2)
