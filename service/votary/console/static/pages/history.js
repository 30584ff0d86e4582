// An ensemble's versions, with what changed in each; swapping a member; and rolling back.

import { call, route } from "../api.js";
import { h } from "../dom.js";
import { percent, scoresIn, when } from "../format.js";
import { ask, attempt, badge, button, card } from "../widgets.js";
import { announce, preview, swapCard } from "./swap.js";

const ROUTES = {
  folder: "From the models folder",
  apply: "Definition applied",
  swap: "Member swapped",
  remove: "Member removed",
  combiner: "Combiner changed",
  arm: "Built for an experiment",
  canary: "Built as a canary",
  auto: "Automatic action",
  stop: "Canary stopped",
  promote: "Promoted",
  rollback: "Rolled back to",
  retire: "Retired",
};

const fileText = ({ name, type, digest }) => `${name ?? digest.slice(0, 19)} (${type})`;

export async function history(page) {
  const { ensemble, signal } = page;
  const { versions } = await call(route(ensemble.name, "versions"), { signal });
  const outcome = h("div.stack");

  const rollBack = (version) =>
    attempt(outcome, "Rolling back", async () => {
      const send = (query) =>
        call(route(ensemble.name, "rollback"), {
          method: "POST",
          json: { version },
          version: ensemble.version,
          query,
        });
      const ends = ensemble.experiment && h("p.notice.warn", "This ends the running experiment.");
      const content = [preview(await send({ dry_run: true })), ends];
      if (!(await ask(`Roll back to version ${version}?`, "Roll back", content))) return;
      announce(await send());
      page.reload();
    });

  // A version that went live twice has two entries; the newer one is used.
  const entry = (item) => {
    const newest = versions.find(({ version }) => version === item.version) === item;
    const live = newest && item.version === ensemble.version;
    const action = newest && item.kept && !live && button("Roll back", () => rollBack(item.version));
    if (action) action.ariaLabel = `Roll back to version ${item.version}`;
    const facts = scoresIn(item.scores)
      .slice(0, 2)
      .map((score) => `${score.name} ${score.format(item.scores[score.key])}`);
    if (typeof item.changed_share === "number")
      facts.push(`${percent(item.changed_share)} of answers changed`);
    return h(
      live ? "li.live" : "li",
      h(
        "div.row",
        h("h3", item.version ? `Version ${item.version}` : "No version"),
        live && badge("Live", "accent"),
        newest && item.rolled_back && badge("Rolled back from", "warn"),
        h("span.muted", `${ROUTES[item.route] ?? item.route} · ${when(item.at)}`),
        action,
      ),
      h(
        "ul.changes",
        item.changes.map((change) => h("li", change)),
      ),
      item.note && h("p", item.note),
      item.files.length > 0 && h("p.muted", `Files: ${item.files.map(fileText).join(", ")}`),
      item.comparison && h("p.muted", item.comparison.summary),
      facts.length > 0 && h("p.muted", facts.join(" · ")),
    );
  };
  const timeline = h("ol.timeline", { "aria-label": "Versions" }, versions.map(entry));
  return h("div.split.even", swapCard(page), card("History", "newest first", outcome, timeline));
}
