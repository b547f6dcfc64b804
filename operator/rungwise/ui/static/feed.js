// Follows one Tuning, its analyses and its curves.

import { connection, RETRY_MS, reasonOf, request, saved, sleep, useResource } from "./api.js";
import { own } from "./format.js";

/** So few are drawn in more detail. */
const FEW_CURVES = 12;

/** @typedef {{cursor: string, whole: boolean, canSteer: boolean, tuning: Tuning, rows: Row[]}} News */

/** @type {(path: string) => Loaded<Feed>} */
export function useFeed(path) {
  const state = Vue.shallowReactive(/** @type {Loaded<Feed>} */ ({}));
  const stop = new AbortController();
  Vue.onScopeDispose(() => stop.abort());

  async function follow() {
    do {
      try {
        // After a failure, ask for everything: that is answered at once, even if nothing has changed.
        const after = state.error || connection.value !== "up" ? "" : (state.value?.cursor ?? "");
        /** @type {News} */
        const news = await request(`${path}?after=${after}`, { signal: stop.signal });
        Object.assign(state, { value: updated(path, state.value, news), error: undefined });
        await sleep(100);
      } catch (error) {
        state.error = reasonOf(error);
        await sleep(RETRY_MS);
      }
    } while (!saved && !stop.signal.aborted);
  }

  follow();
  return state;
}

/** @type {(path: string, before: Feed | undefined, news: News) => Feed} */
function updated(path, before, { cursor, whole, canSteer, tuning, rows: changed }) {
  const rows = new Map(whole ? [] : before?.rows);
  for (const row of changed) rows.set(row.index, { ...row, version: cursor });
  const all = tuning.order.flatMap((index) => rows.get(index) ?? []);
  const { ranked = [], earlier = [] } = Object.groupBy(all, (row) =>
    row.index < tuning.firstIndex ? "earlier" : "ranked",
  );
  for (const row of earlier) row.rank = Infinity;
  for (const [place, row] of ranked.entries()) row.rank = place + 1;
  return { path, cursor, canSteer, tuning, rows, ranked, earlier };
}

/** @type {<K extends keyof Analyses>(feed: () => Feed, name: K) => Loaded<Analyses[K]>} */
export const useAnalysis = (feed, name) =>
  useResource(
    () => `${feed().path}/analyses/${name}`,
    () => feed().cursor,
    1500,
  );

/**
 * Loads one metric's curves, and then only those that have changed.
 * @type {(sources: () => Source[], metric: string) => Loaded<(path: string, index: number) => Curve | undefined>}
 */
export function useCurves(sources, metric) {
  /** @type {Map<string, {version: string, isFine: boolean, curve?: Curve}>} */
  const known = new Map();

  async function load() {
    const isFine = sources().length <= FEW_CURVES;
    const stale = sources().filter(({ path, index, version }) => {
      const kept = known.get(`${path}/${index}`);
      return kept?.version !== version || kept.isFine !== isFine;
    });
    for (const [path, members] of Map.groupBy(stale, (each) => each.path)) {
      const trials = members.map((each) => each.index).join(" ");
      /** @type {Record<number, Record<string, Curve>>} */
      const found = await request(
        `${path}/curves?${new URLSearchParams({ metric, trials, ...(isFine && { fine: "" }) })}`,
      );
      for (const { index, version } of members) {
        known.set(`${path}/${index}`, { version, isFine, curve: own(found[index] ?? {}, metric) });
      }
    }
    return (/** @type {string} */ path, /** @type {number} */ index) => known.get(`${path}/${index}`)?.curve;
  }

  const stamp = () =>
    sources()
      .map(({ path, index, version }) => `${path}/${index}@${version}`)
      .join();
  return useResource(() => metric, stamp, 0, load);
}
