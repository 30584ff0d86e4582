// Recent rows beside `data`, column by column, with those that moved first.

import { call, poll, route } from "../api.js";
import { fill, h } from "../dom.js";
import { count, percent, plural } from "../format.js";
import { badge, card, dot, empty, failure, name, prose } from "../widgets.js";

const MOST = 60;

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
  poll(signal, async (first) => first ? undefined : step(), (error) => fill(trouble, failure(error)));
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
    const more = columns.length > MOST && h("p.muted", `And ${plural(columns.length - MOST, "other")} that moved less.`);
    return columns.length > 0 && card(title, keys.cloneNode(true), h("div.tiles.roomy", columns.slice(0, MOST).map(figure)), more);
  };
  return [
    h(`p.notice.lead.${status === "moved" ? "warn" : "good"}`, prose(summary)),
    group("Moved", answers.moved ? [...moved, answers] : moved),
    group("Steady", answers.moved ? steady : [answers, ...steady]),
  ];
}

function figure({ name: column, psi, moved, why, bins, ordered }) {
  const title = column ?? "The answers";
  const tallest = Math.max(...bins.flatMap((bin) => [bin.expected, bin.observed]));
  const bar = (share) => h("i", { style: { height: `${(100 * share) / tallest}%` } });
  const pair = ({ label, expected, observed }) => {
    const tip = `${label}: ${percent(expected)} of data, ${percent(observed)} now`;
    return h("span", { title: tip }, bar(expected), bar(observed));
  };
  const ends = ordered ? ["low", bins.at(-1).label === "(missing)" ? "high, missing" : "high"] : bins.map((bin) => bin.label);
  const labels = ordered || bins.length <= 10 ? ends : [ends[0], ends.at(-1)];
  return h(
    "figure.column",
    { style: { "--colour": "var(--accent)" }, "aria-label": title },
    h("figcaption", h("h3", name(title)), badge(`PSI ${psi.toFixed(2)}`, moved ? "warn" : "plain")),
    h("div.histogram", { role: "img", "aria-label": why ?? "Much as in data" }, bins.map(pair)),
    h(labels.length === bins.length && !ordered ? "div.ends.each" : "div.ends", labels.map(name)),
    why && h("p.warn", prose(why)),
  );
}
