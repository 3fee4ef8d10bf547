// A plotly figure, drawn whole from its JSON at the width of its place on the page.

const PLOTLY_CONFIG = { displaylogo: false, typesetMath: false, modeBarButtons: [["toImage", "resetScale2d"]] };
const PLOTLY_LAYOUT = { modebar: { orientation: "v" }, uirevision: "keep the user's zoom" };

// One copy serves every panel on the page.
function loadPlotly(library) {
  globalThis.qbmlabPlotly ??= importPlotly(library).catch((error) => {
    delete globalThis.qbmlabPlotly;
    throw error;
  });
  return globalThis.qbmlabPlotly;
}

async function importPlotly(library) {
  const parts = ["const module = { exports: {} };\n", library.get("source"), "\nexport default module.exports;"];
  const address = URL.createObjectURL(new Blob(parts, { type: "text/javascript" }));
  try {
    return (await import(address)).default;
  } finally {
    URL.revokeObjectURL(address);
  }
}

function figureView(Plotly) {
  const plot = html("div", "");
  const element = html("div", "qbm-figure", {}, plot);
  let json = null;
  let width = 0;

  function draw() {
    if (!json || !width) return;
    const { data, layout } = JSON.parse(json);
    Plotly.react(plot, data, { ...layout, ...PLOTLY_LAYOUT, width }, PLOTLY_CONFIG);
  }

  onWidth(element, (newWidth) => {
    width = newWidth;
    draw();
  });

  function update(figure) {
    element.hidden = !figure;
    if (figure === json) return;
    json = figure;
    draw();
  }
  return { element, update, remove: () => Plotly.purge(plot) };
}
