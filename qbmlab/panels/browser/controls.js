// Sliders, menus and the list of clamps. Each part of the view is {element, update}, and reports moves by callback.

const TRACK_STEPS = 120; // round values then fall on steps, for tracks of 3, 4 or 40 units or decades

function control(spec, move) {
  const input = spec.options ? menu(spec, move) : slider(spec, move);
  const reason = html("span", "qbm-reason");
  const label = html("span", "qbm-label", {}, spec.label);
  const element = html("div", "qbm-control", {}, label, ...input.elements, reason);
  element.dataset.name = spec.name;
  for (const each of input.elements) each.setAttribute("aria-label", spec.label);

  function update(position, whyDisabled = "") {
    input.show(position);
    setText(reason, whyDisabled);
    for (const each of input.elements) each.disabled = Boolean(whyDisabled);
  }
  return { element, update };
}

function menu({ options }, move) {
  const select = html("select", "qbm-menu", {}, ...options.map((option) => new Option(option)));
  select.onchange = () => move(select.selectedIndex);
  return { elements: [select], show: (position) => (select.selectedIndex = position) };
}

function slider({ min, max, log }, move) {
  const stretch = log ? Math.log : (x) => x;
  const shrink = log ? Math.exp : (x) => x;
  const step = (stretch(max) - stretch(min)) / TRACK_STEPS;

  // As round a number as stays within half a step.
  function valueAt(place) {
    if (place === 0 || place === TRACK_STEPS) return place ? max : min;
    const exact = stretch(min) + place * step;
    const roundings = [2, 3, 4, 6, 9, 15].map((digits) => Number(shrink(exact).toPrecision(digits)));
    return roundings.find((value) => Math.abs(stretch(value) - exact) < step / 2) ?? shrink(exact);
  }

  const track = html("input", "qbm-track", { type: "range", min: 0, max: TRACK_STEPS });
  const readout = html("input", "qbm-readout", { type: "text", spellcheck: false });
  const readoutText = (value) => {
    const rounded = Number(value.toPrecision(6));
    return Math.abs(rounded) < 1e7 ? String(rounded) : rounded.toExponential();
  };
  let shown;

  function show(value) {
    if (value === shown) return; // or an answer's arrival would wipe what is being typed
    shown = value;
    readout.value = readoutText(value);
    if (valueAt(track.valueAsNumber) !== value) track.value = Math.round((stretch(value) - stretch(min)) / step);
  }

  function commit() {
    if (readout.value === readoutText(shown)) return;
    const typed = Number(readout.value.replace("−", "-").trim() || NaN);
    const isValid = Number.isFinite(typed) && (typed > 0 || !log);
    readout.value = readoutText(shown);
    readout.setCustomValidity(isValid ? "" : `Type a number${log ? " above 0" : ""}, such as 0.5 or 1e3.`);
    if (readout.reportValidity()) move(typed);
  }

  track.oninput = () => move(valueAt(track.valueAsNumber));
  readout.oninput = () => readout.setCustomValidity("");
  readout.onkeydown = ({ key }) => {
    if (key === "Enter") commit();
  };
  readout.onblur = commit;
  return { elements: [track, readout], show };
}

// `clamps` maps a variable's number to its state's.
function clampList(variables, title, emptyText, setClamp) {
  const chips = html("span", "qbm-chips");
  const clearAll = html("button", "qbm-button qbm-clear", {}, "clear all");
  const free = (k) => setClamp(k, () => undefined);
  const element = html("div", "qbm-clamps", {}, html("span", "qbm-label", {}, title), chips, clearAll);
  let shown;

  function chip(k, state, inConflict) {
    const { name, states } = variables[k];
    const className = `qbm-button qbm-chip${inConflict ? " qbm-conflict" : ""}`;
    const onclick = () => free(k);
    return html("button", className, { onclick, title: `Free ${name}` }, `${name} = ${states[state]}`);
  }

  function update(clamps, conflict) {
    const wanted = JSON.stringify([clamps, conflict]);
    if (wanted === shown) return; // a button that is replaced during a click loses the click
    shown = wanted;
    const inUse = Object.entries(clamps).map(([k, state]) => chip(k, state, conflict.includes(Number(k))));
    chips.replaceChildren(...(inUse.length ? inUse : [html("span", "qbm-hint", {}, emptyText)]));
    clearAll.onclick = () => Object.keys(clamps).forEach(free);
    clearAll.hidden = !inUse.length;
  }
  return { element, update };
}
