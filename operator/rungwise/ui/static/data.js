// What the page knows: from the server, or in a report from the data saved in the file.

const RETRY_MS = 1500;
const REQUEST_LIMIT_MS = 60000;

let saved = null;
let feed = null;
let connection = "up";
let resources = new Map();
let wanted = new Map();

const sleep = (ms) => new Promise((done) => setTimeout(done, ms));
const pathOf = (key) => `tunings/${key.split("/").map(encodeURIComponent).join("/")}`;
const every = (seconds) => Math.floor(Date.now() / 1000 / seconds);

async function request(path, options = {}) {
  const headers = { "X-Rungwise-Token": localStorage.getItem("token") ?? "" };
  const signal = AbortSignal.any([AbortSignal.timeout(REQUEST_LIMIT_MS), options.signal].filter(Boolean));
  let response, body;
  try {
    response = await fetch(`api/${path}`, { ...options, headers, signal });
    body = await response.json();
  } catch {
    if (!options.signal?.aborted) connection = "lost";
    throw new Error("The server did not answer.");
  }
  connection = response.status === 401 ? "refused" : "up";
  if (!response.ok) throw Object.assign(new Error(body.error), { isAnswer: true });
  return body;
}

// The latest {value, error} for `key`. It is loaded again, at most once in `pause` ms, when `stamp` has changed.
function resource(key, stamp, load = () => request(key), pause = 0) {
  const entry = wanted.get(key) ?? resources.get(key) ?? {};
  wanted.set(key, entry);
  if (!entry.isBusy && entry.stamp !== stamp) reload(entry, stamp, load, pause);
  return entry;
}

async function reload(entry, stamp, load, pause) {
  entry.isBusy = true;
  try {
    Object.assign(entry, { value: await load(entry.value), error: null, stamp });
  } catch (error) {
    entry.error = error.isAnswer ? error.message : null;
    pause = Math.max(pause, RETRY_MS);
  }
  render();
  await sleep(pause);
  entry.isBusy = false;
  render();
}

function forgetUnwanted() {
  [resources, wanted] = [wanted, new Map()];
}

// Keeps `feed` on the Tuning that is shown.
function follow(key) {
  if (saved || (feed?.key ?? null) === key) return;
  feed?.stop.abort();
  feed = key && { key, path: pathOf(key), cursor: "", rows: new Map(), stop: new AbortController() };
  if (feed) poll(feed);
}

async function poll(followed) {
  const { signal } = followed.stop;
  while (!signal.aborted) {
    try {
      // After a failure, ask for everything: that is answered at once, even if nothing has changed.
      const after = followed.error || connection !== "up" ? "" : followed.cursor;
      takeIn(followed, await request(`${followed.path}?after=${after}`, { signal }));
      render();
      await sleep(100);
    } catch (error) {
      followed.error = error.isAnswer ? error.message : null;
      render();
      await sleep(RETRY_MS);
    }
  }
}

function takeIn(followed, { cursor, whole, tuning, rows }) {
  if (whole) followed.rows.clear();
  for (const row of rows) followed.rows.set(row.index, Object.assign(row, { version: cursor }));
  const ranked = tuning.order.map((index) => followed.rows.get(index)).filter(Boolean);
  ranked.forEach((row, place) => (row.rank = place + 1));
  Object.assign(followed, { cursor, tuning, ranked, error: null });
}

function analysis() {
  if (saved) return { value: saved.analysis };
  return resource(`${feed.path}/analysis`, feed.cursor, undefined, 2000);
}

function detailOf(index) {
  if (saved) return { value: saved.details[index], error: !saved.details[index] && "This report has no details of it." };
  return resource(`${feed.path}/trials/${index}`, feed.cursor, undefined, 300);
}

function logOf(row, isLive) {
  if (saved) return { value: saved.logs[row.index] };
  const query = new URLSearchParams({ attempt: view.get("attempt") ?? 0, pod: view.get("pod") ?? 0 });
  return resource(`${feed.path}/trials/${row.index}/log?${query}`, isLive ? every(1) : row.version);
}

// A function from a row to its curve. Only the curves that have changed are asked for.
function curvesOf(metric, rows) {
  if (saved) return (row) => saved.details[row.index]?.curves[metric];
  const path = `${feed.path}/curves?metric=${encodeURIComponent(metric)}`;
  async function load(known = new Map()) {
    const stale = rows.filter((row) => known.get(row.index)?.version !== row.version);
    const found = stale.length ? await request(`${path}&trials=${stale.map((row) => row.index).join("+")}`) : {};
    for (const { index, version } of stale) known.set(index, { x: [], y: [], ...found[index], version });
    return known;
  }
  const { value } = resource(path, rows.map((row) => `${row.index}@${row.version}`).join(), load);
  return value && ((row) => value.get(row.index));
}

// Shows what `draw` makes of a resource, or why there is nothing yet.
function once({ value, error }, draw) {
  return [error && h("p.problem", {}, error), value ? draw(value) : !error && note("Loading…")];
}
