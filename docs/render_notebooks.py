"""Run notebooks and save their outputs as GitHub can show them: python docs/render_notebooks.py [NOTEBOOK ...]

Every figure gets a PNG, a panel becomes a picture of its figure, and no widget state is kept.
Kaleido needs Chrome or Chromium on PATH.
"""

import base64
import io
import sys
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from PIL import Image

SETUP = """
import plotly.graph_objects, plotly.io, qbmlab.panels
plotly.io.defaults.mathjax = False
plotly.io.renderers.default = "plotly_mimetype+png"
plotly.io.renderers["png"].width, plotly.io.renderers["png"].height = 900, None

def as_picture(panel, **_):
    figure = plotly.graph_objects.Figure(panel.figure)
    drawn = any(trace.y is not None for trace in figure.data)
    return figure._repr_mimebundle_() if drawn else {"text/plain": "Run the notebook to see this live panel."}

qbmlab.panels.Panel._repr_mimebundle_ = as_picture
"""


def is_progress_bar(output) -> bool:
    return output.get("name") == "stderr" or "application/vnd.jupyter.widget-view+json" in output.get("data", {})


def shrink(png: str) -> str:
    smaller = io.BytesIO()
    image = Image.open(io.BytesIO(base64.b64decode(png))).convert("RGB")
    image.quantize(255, Image.Quantize.MAXCOVERAGE).save(smaller, "PNG", optimize=True)
    return base64.b64encode(smaller.getvalue()).decode()


def render(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    notebook.cells.insert(0, nbformat.v4.new_code_cell(SETUP))
    resources = {"metadata": {"path": path.parent}}
    NotebookClient(notebook, store_widget_state=False, record_timing=False, resources=resources).execute()
    del notebook.cells[0]
    notebook.metadata.language_info = {"name": "python"}
    for count, cell in enumerate((cell for cell in notebook.cells if cell.cell_type == "code"), start=1):
        cell.execution_count = count
        cell.outputs = [output for output in cell.outputs if not is_progress_bar(output)]
        for output in cell.outputs:
            if "execution_count" in output:
                output.execution_count = count
            if "image/png" in output.get("data", {}):
                output.data["image/png"] = shrink(output.data["image/png"])
    nbformat.write(notebook, path)


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:] or sorted(Path(__file__).parents[1].glob("notebooks/*.ipynb"))):
        start = time.perf_counter()
        render(path)
        print(f"{path.name}: {path.stat().st_size // 1000} kB, {time.perf_counter() - start:.0f} s")
