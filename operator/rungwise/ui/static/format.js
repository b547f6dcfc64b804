// Numbers and names as text.

const isNumber = (value) => Number.isFinite(value);
const count = (amount, noun) => `${amount.toLocaleString("en")} ${noun}${amount === 1 ? "" : "s"}`;
const percent = (share) => `${Math.round(100 * share)}%`;
const shorten = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

function show(value, digits = 6) {
  if (!isNumber(value) || Number.isInteger(value)) return String(value ?? "");
  const rounded = Number(value.toPrecision(digits));
  return Math.abs(rounded) < 1e-4 ? rounded.toExponential() : String(rounded);
}

function duration(seconds) {
  if (seconds < 10) return `${show(Math.round(seconds * 10) / 10)}s`;
  const whole = Math.round(seconds);
  const [hours, minutes] = [Math.floor(whole / 3600), Math.floor((whole % 3600) / 60)];
  return hours ? `${hours}h${minutes}m` : minutes ? `${minutes}m${whole % 60}s` : `${whole}s`;
}

// Spells out control characters, and those that reverse the text after them.
function visible(text) {
  const hidden = /[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
  return String(text).replace(hidden, (each) => `\\u${each.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

// Plotly reads some HTML tags in its labels.
function inert(text, most = 40) {
  return shorten(visible(text), most).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}
