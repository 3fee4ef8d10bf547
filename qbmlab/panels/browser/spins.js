// A model's graph: a disc for each spin, shaded by its mean. A click clamps it up, then down, then frees it.

// In pixels. A cell is the room for one spin with its name, which may take two lines.
const SPIN_RADIUS = 17;
const LEAST_CELL = { short: 50, long: 64, squeezed: 44 };
const MOST_CELL = 100;
const GRAPH_HEIGHT = 300;
const TILES = { side: 440, least: 7 }; // of a graph too large for names
const SHORT_NAME = 6; // letters

function spinDiagram({ variables, places, edges, couplings, colours, named }, setClamp) {
  const [low, high] = variables[0]?.states ?? ["−1", "+1"];
  const spins = variables.map(({ name }, k) => {
    const onclick = () => setClamp(k, nextClamp);
    const disc = html("span", "qbm-disc");
    return { disc, element: html("button", "qbm-spin", { onclick }, disc, nameLabel(name)) };
  });
  const nodes = spins.map((spin) => spin.element);

  const strongest = Math.max(...couplings.map(Math.abs));
  const style = (e) => ({
    "stroke-width": couplings[e] === null ? 1.5 : 0.7 + (2.3 * Math.abs(couplings[e])) / strongest,
    "stroke-dasharray": couplings[e] === null ? "1 3" : couplings[e] > 0 ? "6 4" : "none",
  });
  const layer = edgeLayer(edges, nodes, { style });
  const canvas = html("div", "qbm-canvas", {}, layer.element, ...nodes);
  const element = html("div", "qbm-spins", {}, canvas, spinLegend(low, high, colours, couplings));

  const [columns, rows] = [0, 1].map((axis) => 1 + Math.max(0, ...places.map((place) => place[axis])));
  const leastCell = variables.every(({ name }) => name.length <= SHORT_NAME) ? LEAST_CELL.short : LEAST_CELL.long;
  const tile = Math.max(TILES.side / Math.max(columns, rows), TILES.least);
  element.classList.toggle("qbm-tiles", !named);
  element.style.flexBasis = `${Math.max(240, columns * (named ? leastCell : tile))}px`;

  function cellAt(width) {
    const fit = (room, least) => Math.min(Math.max(room, least), MOST_CELL);
    if (named) {
      const height = fit(GRAPH_HEIGHT / rows, leastCell);
      return { width: fit(width / columns, LEAST_CELL.squeezed), height, radius: SPIN_RADIUS };
    }
    const side = fit(Math.min(width / columns, tile), TILES.least);
    return { width: side, height: side, radius: 0.42 * side };
  }

  onWidth(element, (width) => {
    const cell = cellAt(width);
    Object.assign(canvas.style, { width: `${columns * cell.width}px`, height: `${rows * cell.height + cell.radius}px` });
    canvas.style.setProperty("--qbm-disc", `${2 * cell.radius}px`);
    const discs = places.map(([x, y], k) => {
      const centre = { x: (x + 0.5) * cell.width, y: (y + 0.5) * cell.height };
      const corner = { left: `${centre.x}px`, top: `${centre.y - cell.radius}px` };
      Object.assign(nodes[k].style, corner, { maxWidth: `${cell.width - 2}px` });
      return { ...centre, halfWidth: cell.radius, halfHeight: cell.radius, isRound: true };
    });
    layer.draw(discs);
    if (named) nodes.forEach((node, k) => fitName(node.lastChild, variables[k].name));
  });

  function update({ marginals }, clamps) {
    spins.forEach(({ disc, element }, k) => {
      const { name, states } = variables[k];
      const isClamped = k in clamps;
      const up = isClamped ? clamps[k] : marginals[k][1];
      const mean = low === "0" ? up.toFixed(2) : signed(2 * up - 1);
      const strength = Math.abs(2 * up - 1);
      disc.style.background = `color-mix(in srgb, ${colours[up > 0.5 ? 2 : 0]} ${100 * strength}%, ${colours[1]})`;
      disc.style.color = strength > 0.7 ? "white" : "";
      setText(disc, isClamped ? states[clamps[k]] : mean);
      element.classList.toggle("qbm-clamped", isClamped);
      element.title = isClamped ? `${name} is clamped to ${states[clamps[k]]}` : `${name}: ${mean}`;
    });
  }
  return { element, update, title: "clamped", emptyText: `none: click a spin for ${high}, again for ${low}` };
}

function nextClamp(state) {
  return state === undefined ? 1 : state === 1 ? 0 : undefined;
}

function signed(value) {
  const digits = Math.abs(value).toFixed(2);
  return Number(digits) === 0 ? digits : (value < 0 ? "−" : "+") + digits;
}

function spinLegend(low, high, colours, couplings) {
  const scale = html("span", "qbm-scale");
  scale.style.background = `linear-gradient(to right, ${colours})`;
  const kinds = [
    ["solid", "J < 0", (coupling) => coupling < 0],
    ["dashed", "J > 0", (coupling) => coupling > 0],
    ["dotted", "other terms", (coupling) => coupling === null],
  ];
  const lines = kinds
    .filter(([, , matches]) => couplings.some(matches))
    .map(([stroke, meaning]) => html("span", "", {}, html("span", `qbm-stroke qbm-${stroke}`), meaning));
  return html("div", "qbm-legend", {}, html("span", "", {}, low, scale, high), ...lines);
}
