// The view lives in the address after the #, so that it can be shared, and Back works.

let view = new URLSearchParams();

const listed = (key) => view.get(key)?.split(",") ?? [];
const link = (label, to, attributes) => h("a", { href: address(to, []), ...attributes }, label);
const linkHere = (label, changes, attributes) => h("a", { href: address(changes, view), ...attributes }, label);
const trialLink = (index, label = index) => linkHere(label, trialView(index));
const trialView = (index) => ({ trial: index, compare: null, attempt: null, pod: null, zoom: null });

function address(changes, base) {
  const next = new URLSearchParams(base);
  for (const [key, value] of Object.entries(changes)) {
    if (value || value === 0) next.set(key, value);
    else next.delete(key);
  }
  return `#${next.toString().replaceAll("%2F", "/").replaceAll("%2C", ",")}`;
}

// For small adjustments, which Back should skip.
function change(changes) {
  history.replaceState(null, "", address(changes, view));
  readAddress();
}

function readAddress() {
  view = new URLSearchParams(location.hash.slice(1));
  render();
}

// An object of lists, such as the brushes. Anything else in its place counts as empty.
function listsInAddress(key) {
  try {
    return Object.fromEntries(Object.entries(JSON.parse(view.get(key))).filter(([, each]) => Array.isArray(each)));
  } catch {
    return {};
  }
}

function changeList(key, name, list) {
  const kept = Object.entries({ ...listsInAddress(key), [name]: list }).filter(([, each]) => each);
  change({ [key]: kept.length ? JSON.stringify(Object.fromEntries(kept)) : null, page: null });
}
