// Builds elements and brings the page up to date. Users' text only ever becomes text nodes.

function h(tag, attributes, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes ?? {})) {
    if (key.startsWith("on") || key === "checked" || key === "selected") element[key] = value;
    else if (value || value === 0) element.setAttribute(key, value === true ? "" : value);
  }
  const present = children.flat(Infinity).filter((child) => child || child === 0);
  element.append(...present.map((child) => (child instanceof Node ? child : visible(child))));
  return element;
}

// Changes `old` in place, so that focus, scrolling and selected text outlive an update.
function morph(old, fresh) {
  if (old.nodeName !== fresh.nodeName || old.id !== fresh.id) return old.replaceWith(fresh);
  if (old instanceof Text) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if (old.matches(".chart, form")) return; // Plotly and the user fill these in.
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  for (const key of ["onclick", "onchange", "oninput", "onsubmit"]) old[key] = fresh[key];
  const { value, checked } = fresh;
  morphChildren(old, fresh);
  if (old instanceof HTMLInputElement) old.checked = checked;
  if (old.matches("input, select") && old !== document.activeElement) old.value = value;
}

// Children pair up by key, so that what is being pressed, or has the focus, never turns into another control.
function morphChildren(old, fresh) {
  const unpaired = Map.groupBy([...old.childNodes], keyOf);
  const pairs = [...fresh.childNodes].map((child) => [unpaired.get(keyOf(child))?.shift(), child]);
  for (const child of [...unpaired.values()].flat()) child.remove();
  pairs.forEach(([kept, child], at) => {
    const present = old.childNodes[at] ?? null;
    if (kept !== present) old.insertBefore(kept ?? child, present);
    if (kept) morph(kept, child);
  });
}

// Nodes without a key pair up in their order.
function keyOf(node) {
  if (!(node instanceof Element)) return undefined;
  const named = node.matches("a, button") ? node : node.matches("tr") ? node.querySelector("a") : null;
  return node.dataset.key ?? named?.textContent;
}

const note = (...text) => h("p.note", {}, text);
const warning = (...text) => h("p.warning", {}, text);
const card = (title, ...content) => h("section", { "aria-label": title }, h("h2", {}, title), content);
const wideCard = (title, ...content) => h("section.wide", { "aria-label": title }, h("h2", {}, title), content);
const controls = (...content) => h("div.controls", {}, content);
const button = (label, onclick, attributes) => h("button", { type: "button", onclick, ...attributes }, label);
const badge = (phase, label = phase) => h(`span.badge.${phase}`, {}, label);
const meter = (share, label) => h("progress", { max: 1, value: Math.min(1, share), "aria-label": label });
const scrolling = (label, content) => h("div.scrolling", { tabindex: 0, role: "group", "aria-label": label }, content);

function table(label, header, rows) {
  const head = header.map((cell) => (cell instanceof HTMLTableCellElement ? cell : h("th", { scope: "col" }, cell)));
  const body = rows.map((cells) => h("tr", {}, cells.map((cell) => h("td", {}, cell))));
  return scrolling(label, h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body)));
}

// `options` are [value, label] pairs. The choice is kept in the address under `key`.
function picker(label, key, options, current) {
  const choices = options.map(([value, text]) => h("option", { value: String(value), selected: value === current }, text));
  const onchange = (event) => change({ [key]: event.target.value, zoom: null });
  return h("label", { "data-key": key }, label, " ", h("select", { onchange }, choices));
}

function toggle(label, key) {
  const onchange = (event) => change({ [key]: event.target.checked && 1, zoom: null });
  return h("label", { "data-key": key }, h("input", { type: "checkbox", checked: view.has(key), onchange }), " ", label);
}

// A checkbox that adds `item` to the list in the address under `key`.
function pick(key, item, label) {
  const others = listed(key).filter((each) => each !== item);
  const onchange = (event) => change({ [key]: [...others, ...(event.target.checked ? [item] : [])].join(",") });
  return h("input", { type: "checkbox", checked: listed(key).includes(item), onchange, "aria-label": label });
}
