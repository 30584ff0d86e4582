// Recent rows beside `data`, column by column, with those that moved first.

import { call, poll, route } from "../api.js";
import { fill, h } from "../dom.js";
import { count, percent, plural } from "../format.js";
import { badge, card, dot, empty, failure, name, prose } from "../widgets.js";

const MOST = 60;
const THIN = 0.06; // A bin with a smaller share of the rows is merged with the next.

export async function drift({ ensemble, signal }) {
  const [trouble, content] = [h("div.stack"), h("div.stack")];
  let shown;
  const step = async () => {
    const report = await call(route(ensemble.name, "drift"), { signal, quiet: true });
    fill(trouble);
    if (JSON.stringify(report) !== shown) fill(content, draw(report));
    shown = JSON.stringify(report);
  };
  await step();
  poll(
    signal,
    async (first) => (first ? undefined : step()),
    (error) => fill(trouble, failure(error)),
  );
  return [trouble, content];
}

export function driftNotice(report, href) {
  if (report.status !== "moved") return null;
  return h("div.notice.warn", prose(report.summary), h("a", { href }, "See the drift"));
}

function draw(report) {
  const { status, summary, inputs, answers } = report;
  if (status === "no_data") return h("section.card", empty("Nothing to compare with", prose(summary)));
  if (status === "waiting") return h("section.card", empty("Waiting for traffic", summary));
  const ranked = inputs.toSorted((a, b) => b.moved - a.moved || b.psi - a.psi);
  const [moved, steady] = [ranked.filter((column) => column.moved), ranked.filter((column) => !column.moved)];
  const keys = h(
    "span.keys",
    h("span", dot("var(--faint)"), `${count(report.data_rows)} rows of data`),
    h("span", dot("var(--accent)"), `${count(report.rows)} recent rows`),
  );
  const group = (title, columns) => {
    const more =
      columns.length > MOST && h("p.muted", `And ${plural(columns.length - MOST, "other")} that moved less.`);
    const figures = h("div.tiles.roomy", columns.slice(0, MOST).map(figure));
    const noisy = columns.some(({ moved, psi }) => !moved && psi >= 0.2);
    const chance = noisy && h("p.muted", "With this few different rows, chance explains these differences.");
    return columns.length > 0 && card(title, keys.cloneNode(true), chance, figures, more);
  };
  return [
    h(`p.notice.lead.${status === "moved" ? "warn" : "good"}`, prose(summary)),
    group("Moved", answers.moved ? [...moved, answers] : moved),
    group("Steady", answers.moved ? steady : [answers, ...steady]),
  ];
}

function figure({ name: column, psi, moved, why, bins, ordered }) {
  const title = column ?? "The answers";
  return h(
    "figure.column",
    { "aria-label": title },
    h("figcaption", h("h3", name(title)), badge(`PSI ${psi.toFixed(2)}`, moved ? "warn" : "plain")),
    ordered ? histogram(bins, why) : categories(bins, moved),
    why && h("p.warn", prose(why)),
  );
}

const larger = (bin) => Math.max(bin.expected, bin.observed);

/** A bin's two bars, growing in `dimension`. */
function pair({ label, expected, observed }, dimension, full) {
  const bar = (share) => h("i", { style: { [dimension]: `${(100 * share) / full}%` } });
  const title = `${label ? `${label}: ` : ""}${percent(expected)} of data, ${percent(observed)} now`;
  return h("span.pair", { title }, bar(expected), bar(observed));
}

function histogram(bins, why) {
  const missing = bins.filter(({ label }) => label === "(missing)");
  const ranges = [];
  for (const { expected, observed } of bins.filter((bin) => !missing.includes(bin))) {
    if (ranges.length === 0 || larger(ranges.at(-1)) >= THIN) ranges.push({ expected: 0, observed: 0 });
    ranges.at(-1).expected += expected;
    ranges.at(-1).observed += observed;
  }
  const shown = [...ranges, ...missing];
  const full = Math.max(...shown.map(larger));
  return [
    h(
      "div.histogram",
      { role: "img", "aria-label": why ?? "Much as in data" },
      shown.map((bin) => pair(bin, "height", full)),
    ),
    h("div.ends", h("span", "low"), h("span", missing.length ? "high, missing" : "high")),
  ];
}

/** The commonest categories or, of a column that moved, those that changed most. */
function categories(bins, moved) {
  const rank = moved ? (bin) => Math.abs(bin.observed - bin.expected) : larger;
  const shown = bins.toSorted((a, b) => rank(b) - rank(a)).slice(0, 4);
  const full = Math.max(...shown.map(larger));
  return h(
    "div.shares",
    shown.map((bin) => [name(bin.label), pair(bin, "width", full), h("span", percent(bin.observed))]),
  );
}
