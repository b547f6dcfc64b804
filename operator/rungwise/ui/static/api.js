// Asks the server, or in a report the answers that are saved in the file.

import { own } from "./format.js";

export const RETRY_MS = 1500;
const REQUEST_LIMIT_MS = 60000;

/** @type {{asOf: string, answers: Record<string, unknown>} | null} */
export const saved = JSON.parse(document.getElementById("saved")?.textContent ?? "null");
export const connection = Vue.ref(/** @type {"up" | "lost" | "refused"} */ ("up"));

const seconds = Vue.ref(0);
if (!saved) setInterval(() => seconds.value++, 1000);

/** Returns a number that changes once in so many seconds. @param {number} period */
export const every = (period) => Math.floor(seconds.value / period);

/** @param {number} ms */
export const sleep = (ms) => new Promise((done) => setTimeout(done, ms));

/** @param {string} key A namespace and a name. */
export const pathOf = (key) => `tunings/${key.split("/").map(encodeURIComponent).join("/")}`;

class Refusal extends Error {}

/** Returns the server's words. A lost connection has none, as the page says so once. @param {unknown} error */
export const reasonOf = (error) => (error instanceof Refusal ? error.message : undefined);

/** @param {string} token */
export function keepToken(token) {
  localStorage.setItem("token", token.replace(/[^!-~]/g, ""));
}

/**
 * @template T
 * @param {string} path
 * @param {RequestInit} options
 * @returns {Promise<T>}
 */
export async function request(path, options = {}) {
  if (saved) {
    const answer = own(saved.answers, path.split("?")[0]);
    if (!answer) throw new Refusal("This report does not have that.");
    return /** @type {T} */ (answer);
  }
  const headers = { "X-Rungwise-Token": localStorage.getItem("token") ?? "" };
  const signal = AbortSignal.any([AbortSignal.timeout(REQUEST_LIMIT_MS), ...(options.signal ? [options.signal] : [])]);
  const [response, body] = await fetch(`api/${path}`, { ...options, headers, signal })
    .then(async (response) => [response, await response.json()])
    .catch((error) => {
      if (!options.signal?.aborted) connection.value = "lost";
      throw error;
    });
  connection.value = response.status === 401 ? "refused" : "up";
  if (!response.ok) throw new Refusal(body.error);
  return body;
}

/**
 * Keeps the latest answer for `key`. It asks again, at most once in `pause` ms, when `stamp` has changed.
 * @template T
 * @param {() => string} key
 * @param {() => unknown} stamp
 * @param {(key: string) => Promise<T>} load
 * @returns {Loaded<T>}
 */
export function useResource(key, stamp, pause = 0, load = request) {
  const state = Vue.shallowReactive(/** @type {Loaded<T>} */ ({}));
  let [isDue, isBusy, isGone] = [false, false, false];

  async function refresh() {
    state.isDue = isDue = true;
    if (isBusy) return;
    isBusy = true;
    while (isDue && !isGone) {
      isDue = false;
      const asked = key();
      try {
        const value = await load(asked);
        if (asked === key()) Object.assign(state, { value, error: undefined, isDue });
        await sleep(pause);
      } catch (error) {
        Object.assign(state, { error: reasonOf(error), isDue: false });
        isDue ||= !saved;
        await sleep(RETRY_MS);
      }
    }
    isBusy = false;
  }

  Vue.watch(key, () => Object.assign(state, { value: undefined, error: undefined }));
  Vue.watch([key, stamp], refresh, { immediate: true });
  Vue.onScopeDispose(() => (isGone = true));
  return state;
}
