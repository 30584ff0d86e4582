// Calls the public API. A token is asked for when the server refuses, and kept until the tab closes.

import { h } from "./dom.js";
import { ask, field } from "./widgets.js";

const KEY = "votary-token";
const forget = document.getElementById("forget");
let asking = null;

forget.hidden = !hasToken();
forget.addEventListener("click", () => {
  sessionStorage.removeItem(KEY);
  location.reload();
});

export function hasToken() {
  return sessionStorage.getItem(KEY) !== null;
}

/** The address of an ensemble's route. It is relative to the console, so a proxy may add a prefix. */
export function route(...parts) {
  return new URL(["../v1/ensembles", ...parts.map(encodeURIComponent)].join("/"), location.href);
}

/** Returns the reply's JSON, or throws an error with the API's sentence, `code` and `column`. */
export async function call(url, { method = "GET", json, body, query, version, signal, quiet } = {}) {
  const target = new URL(url);
  if (query) target.search = new URLSearchParams(query);
  const headers = { Accept: "application/json" };
  if (json !== undefined) [headers["Content-Type"], body] = ["application/json", JSON.stringify(json)];
  if (version !== undefined) headers["If-Match"] = `"${version}"`;
  for (;;) {
    const token = sessionStorage.getItem(KEY);
    if (token) headers.Authorization = `Bearer ${token}`;
    const response = await fetch(target, { method, headers, body, signal }).catch((error) => {
      throw signal?.aborted ? error : new Error("The server cannot be reached. Check that it is running.");
    });
    const reply = await response.json().catch(() => ({}));
    if (response.ok) return reply;
    const error = Object.assign(new Error(reply.error ?? `The server answered ${response.status}.`), reply);
    if (quiet || ![401, 403].includes(response.status)) throw error;
    // Several calls may be refused at once. They share one prompt for the token.
    if (token !== sessionStorage.getItem(KEY)) continue;
    asking ??= askForToken(token).finally(() => (asking = null));
    if (!(await asking)) throw error;
  }
}

async function askForToken(refused) {
  const input = h("input", {
    type: "password",
    required: true,
    autocomplete: "off",
    pattern: "\\s*[!-~]+\\s*",
  });
  const given = await ask("This needs a token", "Continue", [
    refused && h("p.notice.bad", { role: "alert" }, "That token was not accepted for this."),
    h(
      "p.muted",
      "The admin token is ",
      h("code", "VOTARY_ADMIN_TOKEN"),
      " if the server has that set, and otherwise in the file ",
      h("code", "admin-token"),
      " of its state folder, by default ",
      h("code", "models/.votary"),
      ". It is kept until you close this tab.",
    ),
    field("Token", input),
  ]);
  if (given) sessionStorage.setItem(KEY, input.value.trim());
  forget.hidden = !hasToken();
  return given;
}

/** Calls `step` at once, and again every few seconds while the tab is visible, until `signal` aborts. */
export async function poll(signal, step, onError) {
  for (let first = true; !signal.aborted; first = false) {
    if (first || !document.hidden) {
      const done = await step(first).catch((error) => void (signal.aborted || onError(error)));
      if (done) return;
    }
    await new Promise((resolve) => setTimeout(resolve, 2000));
  }
}

/** The same POST as a shell command. It names a token's variable, and never holds the token. */
export function curl(url, json) {
  const quote = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const token = hasToken() ? ['-H "Authorization: Bearer $VOTARY_ADMIN_TOKEN"'] : [];
  const parts = [`curl ${quote(url.href)}`, ...token, "-H 'Content-Type: application/json'"];
  return [...parts, `-d ${quote(JSON.stringify(json))}`].join(" \\\n  ");
}
