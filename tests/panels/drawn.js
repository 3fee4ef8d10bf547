// What a panel shows, from its text and from where its shapes lie against the labels of the axes.
panel => {
  const all = (selector, within = panel) => [...within.querySelectorAll(selector)];
  const box = element => element.getBoundingClientRect();
  const middle = element => ({x: box(element).x + box(element).width / 2, y: box(element).y + box(element).height / 2});

  // From pixels to an axis"s values, by its first and last labelled ticks.
  const scale = (axis, stretch = value => value) => {
    const origin = box(panel.querySelector(".main-svg"))[axis];
    const ticks = all(`.${axis}tick text`).filter(tick => !tick.querySelector("tspan")).map(tick => ({
      pixel: origin + tick.transform.baseVal[0].matrix[axis == "x" ? "e" : "f"],
      value: stretch(Number(tick.textContent.replace("−", "-"))),
    }));
    const [a, b] = [ticks[0], ticks.at(-1)];
    return pixel => a.value + (b.value - a.value) * (pixel - a.pixel) / (b.pixel - a.pixel);
  };
  const lastY = line => line.getPointAtLength(line.getTotalLength()).matrixTransform(line.getScreenCTM()).y;
  const cells = all(".heatmap-label text").sort((a, b) => middle(a).x - middle(b).x);
  const cellsBeside = tick => cells.filter(cell => Math.abs(middle(cell).y - middle(tick).y) < 8);
  const text = (element, selector) => element.querySelector(selector).textContent;
  const share = state => box(state.querySelector(".qbm-bar")).width / box(state).width;
  const states = (element, read) => Object.fromEntries(
    all(".qbm-state", element).map(state => [text(state, ".qbm-state-name"), read(state)]));
  const boxes = read => Object.fromEntries(all(".qbm-box").map(each => [text(each, ".qbm-name"), states(each, read)]));
  return {
    status: panel.querySelector(".qbm-status").innerText,
    faded: all(".qbm-stage > :not([hidden])").every(part => getComputedStyle(part).opacity < 0.5),
    controls: Object.fromEntries(
      all(".qbm-control[data-name]").map(each => [each.dataset.name, each.querySelector(".qbm-readout, select").value])),
    chips: all(".qbm-chip").map(chip => chip.textContent),
    spins: Object.fromEntries(all(".qbm-spin").map(spin => [text(spin, ".qbm-name"), text(spin, ".qbm-disc")])),
    grid: Object.fromEntries(all(".y2tick text").map(tick => [
      tick.textContent, cellsBeside(tick).map(cell => cell.textContent).join("")])),
    bars: all(".barlayer .trace").map(trace => all(".point path", trace).map(bar => scale("y")(box(bar).top))),
    bar_widths: all(".barlayer .point path").map(bar => box(bar).width),
    error_bar_feet: all(".errorbar path").map(bar => scale("y")(box(bar).bottom)),
    curve_ends: all(".scatterlayer .js-line").map(line => scale("y")(lastY(line))),
    log_curve_ends: all(".scatterlayer .js-line").map(line => Math.exp(scale("y", Math.log)(lastY(line)))),
    log_marks: all(".shapelayer path").map(mark => Math.exp(scale("x", Math.log)(middle(mark).x))),
    beliefs: boxes(state => text(state, ".qbm-value")),
    belief_bars: boxes(share),
    listing: text(panel, ".qbm-listing"),
  };
}
