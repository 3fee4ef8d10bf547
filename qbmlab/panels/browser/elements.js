// Making elements. Strings become text nodes, so a user's label is never read as HTML.

function html(tag, className, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), { className, ...properties });
  element.append(...children);
  // Keys pressed on a control are not JupyterLab's commands.
  if (element.matches("button, input, select")) element.dataset.lmSuppressShortcuts = "true";
  return element;
}

function svg(tag, attributes = {}) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

// A variable's name, which breaks after an underscore sooner than inside a word or a number.
function nameLabel(name) {
  return html("div", "qbm-name", {}, ...breakable(name));
}

function breakable(name) {
  return name.split(/(?<=_)/).flatMap((part) => [part, document.createElement("wbr")]);
}

// Drops letters from the middle of a label's name until it fits.
function fitName(label, name) {
  label.replaceChildren(...breakable(name));
  for (let half = Math.min(name.length >> 1, 15); half > 1 && label.scrollHeight > label.clientHeight + 2; half--) {
    label.replaceChildren(...breakable(`${name.slice(0, half)}…${name.slice(-half)}`));
  }
}

function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

// Calls `callback(width)` once the element is on the page, and whenever its width changes.
function onWidth(element, callback) {
  let known = 0;
  const observer = new ResizeObserver(([{ contentRect }]) => {
    if (!contentRect.width || contentRect.width === known) return;
    known = contentRect.width;
    requestAnimationFrame(() => callback(known));
  });
  observer.observe(element);
}
