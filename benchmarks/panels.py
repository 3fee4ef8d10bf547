"""Panels in real JupyterLab, timed in the browser. Needs Chromium or Chrome on PATH."""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.timing import REFERENCE, duration
from tests.panels.drawn import eventually
from tests.panels.jupyterlab import ROOT, jupyterlab

SETUP = f"""
import sys; sys.path.append({str(ROOT)!r})
import dimod, networkx as nx, qbmlab as ql
from qiskit.quantum_info import SparsePauliOp
from benchmarks.survey.campaigns import results
from benchmarks.survey.jobs import bipartite, pegasus, qubo, star
heisenberg = SparsePauliOp.from_sparse_list([(2 * p, [k, (k + 1) % 12], 1) for k in range(12) for p in "XYZ"], 12)
"""
# From an input to the frames that first show that the panel is busy, and then its answer; in seconds.
TIME_A_MOVE = """async (panel, [control, value]) => {
    const painted = () => new Promise(done => requestAnimationFrame(() => setTimeout(done)));
    const start = performance.now();
    if (control == "click") {
        const targets = panel.querySelectorAll(".qbm-spin, .qbm-state:first-child");
        targets[value].click();
    } else {
        const readout = panel.querySelector(`[data-name='${control}'] .qbm-readout`);
        readout.value = value;
        readout.dispatchEvent(new KeyboardEvent("keydown", {key: "Enter"}));
    }
    let busy = null;
    for (;;) {
        await new Promise(done => setTimeout(done, 2));
        const state = panel.dataset.state;
        if (state == "moved" || (state == "busy" && busy)) continue;
        await painted();
        const seconds = (performance.now() - start) / 1000;
        if (state != "busy") return {state, busy, seconds};
        busy = seconds;
    }
}"""
TEMPERATURES = "temperature", [0.1, 0.3, 3, 10, 100, 0.5, 2]
FIELDS = "gamma", [0.1, 0.5, 1.5, 2, 2.5, 3, 1]
CLICKS = "click", [0, 1, 2, 0, 1, 2, 0]


def _cases():
    yield "Gibbs, 4 qubits", "gibbs(qubo(bipartite(4)).spin, gamma=1)", [TEMPERATURES, CLICKS]
    yield "Gibbs, 12 qubits", "gibbs(qubo(nx.complete_graph(12)).spin, gamma=1)", [TEMPERATURES, FIELDS, CLICKS]
    yield "Gibbs, 12 qubits at T = 0.1", "gibbs(qubo(nx.complete_graph(12)).spin, beta=10)", [FIELDS]
    yield "Gibbs, Heisenberg ring of 12", "gibbs(heisenberg, gamma=1)", [TEMPERATURES, FIELDS]
    yield "Gibbs, 20 spins", "gibbs(qubo(bipartite(20)))", [TEMPERATURES]
    lattice = "dimod.BQM({}, dict.fromkeys(nx.grid_2d_graph(20, 20).edges, -1), 0, 'SPIN')"
    yield "Gibbs, 20 × 20 lattice", f"gibbs({lattice}, beta=0.4)", [TEMPERATURES, FIELDS]
    for name in ("alarm", "hepar2") if REFERENCE else ():
        path = str(REFERENCE / f"bif/{name}.bif")
        yield f"Network, {name}.bif", f"network(ql.read_network({path!r}))", [TEMPERATURES, CLICKS]
    yield "Network, 600 variables", "network(ql.MarkovNetwork.from_bqm(qubo(pegasus(600), 0.03)))", [CLICKS]
    yield "Circuit, 6 spins", "thermalization(qubo(star(6)))", [TEMPERATURES]
    yield "Anneal, 6 qubits", "anneal(qubo(star(6), 0.5))", [("time_ns", [1e3, 1e5, 3e3])]
    yield "QBM, 6 qubits", "qbm()", [("gamma", [1, 3, 1.5])]
    yield "Budget", "budget(ql.window_sticker(results(20), seed=0))", [("budget", [10, 1000, 100])]


def panels():
    cases = list(_cases())
    cells = [SETUP, *(f"ql.panels.{call}" for _, call, _ in cases)]
    with tempfile.TemporaryDirectory() as folder, jupyterlab(Path(folder)) as lab, lab.open(cells=cells) as notebook:
        notebook.run_all()
        for cell, (name, _, sessions) in enumerate(cases, start=1):
            panel = notebook.panel(cell)
            notebook.page.wait_for_timeout(1000)
            moves = [panel.evaluate(TIME_A_MOVE, [control, value]) for control, values in sessions for value in values]
            assert all(move["state"] == "current" for move in moves)
            times = [move["seconds"] for move in moves]
            signs = [move["busy"] or move["seconds"] for move in moves]
            yield {
                "Panel": name,
                "Moves": len(moves),
                "Answer on screen, median": duration(statistics.median(times)),
                "Slowest": duration(max(times)),
                "Answer or busy sign, slowest": duration(max(signs)),
            }


def new_panels(windows=5, each=10):
    """Four processes keep both cores busy, and the browser runs at a quarter of its speed."""

    def has_bars(seen):
        assert len(seen.bars[0]) == 8 and abs(sum(seen.bars[0]) - 1) < 0.02 and not seen.faded

    cells = [SETUP, *["ql.panels.gibbs(qubo(star(3)))"] * each]
    hogs = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(4)]
    drawn = 0
    try:
        with tempfile.TemporaryDirectory() as folder, jupyterlab(Path(folder)) as lab:
            for _ in range(windows):
                with lab.open(cells=cells) as notebook:
                    notebook.throttle(4)
                    notebook.run_all()
                    for cell in range(1, each + 1):
                        eventually(notebook.panel(cell), has_bars)
                        drawn += 1
    finally:
        for hog in hogs:
            hog.kill()
        print(f"{drawn} of {windows * each} new panels drew their bars.")
    return []
