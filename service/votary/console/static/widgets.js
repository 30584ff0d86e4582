// The parts that every page is made of.

import { fill, h } from "./dom.js";
import { percent } from "./format.js";

export function card(title, note, ...content) {
  const head = h("header", h("h2", title), note && h("div.muted", note));
  return h("section.card", { "aria-label": title }, head, content);
}

export const badge = (text, tone = "plain", title) => h(`span.badge.${tone}`, { title }, text);
export const dot = (colour) => h("span.dot", { style: { background: colour } });
export const name = (text) => h("span.name", { title: text }, text);
export const empty = (title, ...help) => h("div.empty", h("strong", title), h("p", help));
export const loading = (text = "Loading") => h("div.loading", { role: "status" }, `${text}…`);
export const button = (text, onclick, style = "plain") =>
  h(`button.${style}`, { type: "button", onclick }, text);

export function field(label, control, help) {
  return h("label.field", h("span.name", { title: label }, label), control, help && h("small.muted", help));
}

export function select(options, attributes = {}) {
  return h(
    "select",
    attributes,
    options.map(([value, text]) => h("option", { value }, text)),
  );
}

/** One of the API's sentences, with its `code` set as code. Quoted parts are a user's text, and are left alone. */
export function prose(text) {
  const parts = text.split(/("[^"]*"|`[^`]+`)/);
  return h(
    "span",
    parts.map((part, i) => (i % 2 && part[0] === "`" ? h("code", part.slice(1, -1)) : part)),
  );
}

export function failure(error, retry) {
  return h("div.notice.bad", { role: "alert" }, prose(error.message), retry && button("Try again", retry));
}

export function stats(pairs) {
  return h(
    "dl.stats",
    pairs.map(([label, value]) => h("div", h("dt", label), h("dd", value))),
  );
}

/** A column is `[heading, row => content]`, with "number" as a third entry to align it right. */
export function table(label, columns, rows) {
  const head = h(
    "tr",
    columns.map(([title, , kind]) => h("th", { scope: "col", class: kind }, title)),
  );
  const body = rows.map((row) =>
    h(
      "tr",
      columns.map(([, cell, kind]) => h("td", { class: kind }, [cell(row)])),
    ),
  );
  const content = h("table", { "aria-label": label }, h("thead", head), h("tbody", body));
  return h("div.scroll", { tabindex: 0 }, content);
}

/** Shows `content` in `place`, keeping the scroll position and focus of a table that it replaces. */
export function refresh(place, content) {
  const old = place.querySelector(".scroll");
  const [left, top, focused] = [old?.scrollLeft, old?.scrollTop, old === document.activeElement];
  const scroll = fill(place, content).querySelector(".scroll");
  scroll?.scrollTo(left ?? 0, top ?? 0);
  if (focused) scroll?.focus({ preventScroll: true });
}

export function meter(share, colour = "var(--accent)", text = percent(share)) {
  const bar = h("i", { style: { width: `${100 * Math.min(share, 1)}%`, background: colour } });
  return h("span.meter", h("span.track", bar), h("span.figure", text));
}

/** A bar that grows left or right of a centre line. */
export function balance(value, largest, text) {
  const width = largest ? (50 * Math.abs(value)) / largest : 0;
  const style = { width: `${width}%`, "margin-left": `${value < 0 ? 50 - width : 50}%` };
  const bar = h(value < 0 ? "i.down" : "i.up", { style });
  return h("span.meter", h("span.track.centred", bar), h("span.figure", text));
}

export const bars = (pairs) => h("div.bars", pairs);

export function command(text) {
  const copy = button("Copy", async () => {
    await navigator.clipboard.writeText(text);
    toast("Copied.");
  });
  // Browsers give a clipboard only to pages on HTTPS or loopback.
  return h("div.command", h("pre", { tabindex: 0 }, text), navigator.clipboard && copy);
}

export function toast(text) {
  const note = h("div.toast", text);
  document.getElementById("toasts").append(note);
  setTimeout(() => note.remove(), 5000);
}

/** A modal question. Resolves to whether it was confirmed. */
export function ask(title, confirm, content) {
  const onsubmit = (event) => {
    event.preventDefault();
    dialog.close("yes");
  };
  const actions = h(
    "div.actions",
    button("Cancel", () => dialog.close()),
    h("button.primary", confirm),
  );
  const dialog = h(
    "dialog",
    { "aria-label": title },
    h("form.stack", { onsubmit }, h("h2", title), content, actions),
  );
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    });
  });
}

/** Runs `work`, showing in `place` that it is under way, and then what it returns or why it failed. */
export async function attempt(place, text, work) {
  const waiting = loading(text);
  fill(place, waiting);
  const content = await work().catch(failure);
  if (waiting.parentNode === place) fill(place, content); // Otherwise a later attempt has replaced this one.
}
