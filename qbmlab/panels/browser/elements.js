// Making elements. Strings become text nodes, so a user's label is never read as HTML.

function html(tag, className, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), { className, ...properties });
  element.append(...children);
  return element;
}

function svg(tag, attributes = {}) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

// A variable's name, which breaks after an underscore sooner than inside a word or a number.
function nameLabel(name) {
  const parts = name.split(/(?<=_)/).flatMap((part) => [part, document.createElement("wbr")]);
  return html("div", "qbm-name", {}, ...parts);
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
