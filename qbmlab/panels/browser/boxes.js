// A network: a named box for each variable, and a bar for each state. A click on a state sets it as evidence.

const BOX_PITCH = 172; // the least width of a column, in pixels

function boxDiagram({ variables, layouts, edges, directed }, setClamp) {
  const boxes = variables.map((variable, k) => beliefBox(variable, k, setClamp));
  const nodes = boxes.map((box) => box.element);
  const layer = edgeLayer(edges, nodes, { directed });
  const canvas = html("div", "qbm-canvas qbm-rows", {}, layer.element);
  for (const node of nodes) canvas.append(node);
  const element = html("div", "qbm-boxes", {}, canvas);

  const numColumns = (places) => 1 + places.reduce((most, [x]) => Math.max(most, x), 0);
  onWidth(element, (width) => {
    const places = layouts.findLast((each) => numColumns(each) * BOX_PITCH <= width) ?? layouts[0];
    canvas.style.gridTemplateColumns = `repeat(${2 * numColumns(places)}, minmax(${BOX_PITCH / 2}px, 110px))`;
    places.forEach(([x, y], k) => (nodes[k].style.gridArea = `${y + 1} / ${2 * x + 1} / span 1 / span 2`));
    layer.draw(nodes.map(rectangleOf));
  });

  function update({ marginals, errors }, clamps, conflict) {
    boxes.forEach((box, k) => box.update(marginals[k], errors[k], clamps[k], conflict.includes(k)));
  }
  const search = variableSearch(variables, nodes, element);
  return { element, update, search, title: "evidence", emptyText: "none: click a state to observe it" };
}

function beliefBox({ name, states }, k, setClamp) {
  const rows = states.map((state, number) => {
    const bar = html("span", "qbm-bar");
    const value = html("span", "qbm-value");
    const label = html("span", "qbm-state-name", {}, state);
    const onclick = () => setClamp(k, (observed) => (observed === number ? undefined : number));
    return { bar, value, element: html("button", "qbm-state", { onclick }, bar, label, value) };
  });
  const list = html("div", "qbm-states");
  for (const row of rows) list.append(row.element);
  const element = html("div", "qbm-box", {}, nameLabel(name), list);

  function update(probabilities, errors, observed, inConflict) {
    element.classList.toggle("qbm-clamped", observed !== undefined);
    element.classList.toggle("qbm-conflict", inConflict);
    rows.forEach(({ bar, value, element }, number) => {
      const p = observed === undefined ? probabilities[number] : Number(number === observed);
      bar.style.transform = `scaleX(${p})`;
      setText(value, probabilityText(p, observed === undefined ? errors?.[number] : 0));
      element.title = `P(${name} = ${states[number]}) = ${Number(p.toPrecision(4))}`;
      element.setAttribute("aria-pressed", number === observed);
    });
  }
  return { element, update };
}

// Rounding never makes the possible look impossible, or certain.
function probabilityText(p, error) {
  if (error) return `${p.toFixed(2)} ± ${error.toFixed(error < 0.01 ? 3 : 2)}`;
  if (p > 0 && p < 0.0005) return p.toExponential(0);
  return p < 1 - 1e-12 && p >= 0.9995 ? ">0.999" : p.toFixed(3);
}

function rectangleOf({ offsetLeft, offsetTop, offsetWidth, offsetHeight }) {
  const [halfWidth, halfHeight] = [offsetWidth / 2, offsetHeight / 2];
  return { x: offsetLeft + halfWidth, y: offsetTop + halfHeight, halfWidth, halfHeight };
}

// Marks the names that contain the text, and scrolls to the closest. Enter goes on to the next.
function variableSearch(variables, nodes, viewport) {
  const plain = (text) => text.toLowerCase().replace(/[\s_]/g, "");
  const names = variables.map(({ name }) => plain(name));
  const input = html("input", "qbm-search", { type: "search", placeholder: "find a variable", spellcheck: false });
  const count = html("span", "qbm-hint");
  let matches = [];
  let current = 0;

  function reveal() {
    setText(count, !input.value ? "" : matches.length ? `${current + 1} of ${matches.length}` : "no such name");
    nodes.forEach((node, k) => node.classList.toggle("qbm-found", k === matches[current]));
    if (!matches.length) return;
    const { x, y } = rectangleOf(nodes[matches[current]]);
    viewport.scrollTo(x - viewport.clientWidth / 2, y - viewport.clientHeight / 2);
    nodes[matches[current]].scrollIntoView({ block: "nearest", inline: "nearest" });
  }

  input.oninput = () => {
    const wanted = plain(input.value);
    const isMatch = names.map((name) => wanted !== "" && name.includes(wanted));
    nodes.forEach((node, k) => node.classList.toggle("qbm-match", isMatch[k]));
    matches = [...names.keys()].filter((k) => isMatch[k]).sort((a, b) => names[a].length - names[b].length);
    current = 0;
    reveal();
  };
  input.onkeydown = ({ key }) => {
    if (key !== "Enter" || !matches.length) return;
    current = (current + 1) % matches.length;
    reveal();
  };
  return html("div", "qbm-control", {}, input, count);
}
