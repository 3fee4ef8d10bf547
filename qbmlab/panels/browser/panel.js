// The view: a function of the LiveState that ../view.py describes.

const GRACE_MS = 120; // a quicker answer needs no sign that it was awaited
const WAITING = "Waiting for the kernel.";
const GONE = "The kernel has restarted or shut down. Run this cell again.";

async function render({ model, el }) {
  const linked = (trait) => model.widget_manager.get_model(model.get(trait).replace("IPY_MODEL_", ""));
  const live = await linked("live");
  const Plotly = await loadPlotly(await linked("plotly"));
  const form = model.get("form");

  function move(part, key, position) {
    const others = unheardMoves(live).filter((each) => each.part !== part || each.key !== key);
    const serial = 1 + Math.max(live.get("heard"), live.get("moves").at(-1)?.serial ?? 0);
    live.set("moves", [...others, { part, key, position, serial, stops: live.get("stops") }]);
    live.save_changes();
  }
  const setControl = (name) => (position) => move("controls", name, position);
  // `choose` gets the number of the variable's state, or undefined if it is free, and returns the new one.
  const setClamp = (k, choose) => move("clamps", String(k), choose(settingOf(live).clamps[k]) ?? null);

  const controls = new Map(form.controls.map((spec) => [spec.name, control(spec, setControl(spec.name))]));
  const diagram = form.diagram && { spins: spinDiagram, boxes: boxDiagram }[form.diagram.kind](form.diagram, setClamp);
  const clamps = diagram && clampList(form.diagram.variables, diagram.title, diagram.emptyText, setClamp);
  const figure = figureView(Plotly);
  const listing = html("pre", "qbm-listing");
  const retry = html("button", "qbm-button", { onclick: () => live.send("retry") }, "redraw");
  const text = html("span", "qbm-text");
  const activity = html("span", "qbm-activity");

  const present = (...parts) => parts.filter(Boolean);
  const inputs = [...controls.values()].map((each) => each.element);
  const root = html(
    "div",
    "qbm-panel tex2jax_ignore mathjax_ignore",
    {},
    ...present(
      html("div", "qbm-controls", {}, ...present(diagram?.search, ...inputs)),
      clamps?.element,
      html("div", "qbm-status", { role: "status" }, text, retry, activity),
      html("div", "qbm-stage", {}, ...present(diagram?.element, figure.element, listing)),
      form.diagram?.note && html("div", "qbm-hint", {}, form.diagram.note),
    ),
  );
  el.append(root);

  function showStatus({ state, message }) {
    root.dataset.state = state;
    // The old text keeps its room while the kernel works, so that nothing shifts under the pointer.
    setText(text, state === "busy" ? live.get("answer").text : message);
    setText(activity, state === "busy" ? message : "");
    retry.hidden = state !== "stopped";
  }

  let graceTimer;
  let drawn;
  function update() {
    const [setting, answer] = [settingOf(live), live.get("answer")];
    const status = statusOf(live);
    for (const [name, each] of controls) each.update(setting.controls[name], answer.disabled[name]);
    clamps?.update(setting.clamps, status.conflict);
    diagram?.update(answer, setting.clamps, status.conflict);
    figure.update(answer.figure);
    setText(listing, answer.listing);

    // While a slider is dragged and the answers keep up, each one starts the grace again.
    const isQuiet = status.state === "busy" && ["current", "moved"].includes(root.dataset.state);
    if (!isQuiet) {
      clearTimeout(graceTimer);
      showStatus(status);
    } else if (root.dataset.state === "current" || answer !== drawn) {
      clearTimeout(graceTimer);
      showStatus({ state: "moved", message: answer.text });
      graceTimer = setTimeout(() => showStatus(statusOf(live)), GRACE_MS);
    }
    drawn = answer;
  }

  live.on("change comm_live_update", update);
  update();
  return () => {
    live.off("change comm_live_update", update);
    figure.remove();
  };
}

function unheardMoves(live) {
  return live.get("moves").filter(({ serial }) => serial > live.get("heard"));
}

// The controls and clamps as the user should see them.
function settingOf(live) {
  const setting = structuredClone(live.get("setting"));
  for (const { part, key, position } of unheardMoves(live)) {
    if (position === null) delete setting[part][key];
    else setting[part][key] = position;
  }
  return setting;
}

function statusOf(live) {
  const setting = settingOf(live);
  const [answer, failure, activity] = ["answer", "failure", "activity"].map((key) => live.get(key));
  if (live.comm_live === false) return { state: "failed", message: GONE, conflict: [] };
  if (activity) return { state: "busy", message: activity, conflict: [] };
  if (isSameSetting(setting, failure.setting)) {
    const message = `${failure.text} What is drawn is out of date.`;
    return { state: failure.stopped ? "stopped" : "failed", message, conflict: failure.conflict };
  }
  if (isSameSetting(setting, answer.setting)) return { state: "current", message: answer.text, conflict: [] };
  return { state: "busy", message: WAITING, conflict: [] };
}

function isSameSetting(a, b) {
  const canonical = (setting) => JSON.stringify(["controls", "clamps"].map((part) => Object.entries(setting[part]).sort()));
  return Boolean(b) && canonical(a) === canonical(b);
}

export default { render };
