// Swapping a member: a dropped file is tried in a dry run, and goes live only when that is confirmed.

import { call, route } from "../api.js";
import { fill, h } from "../dom.js";
import { percent, scoresIn, signed } from "../format.js";
import { attempt, button, card, empty, failure, field, select, table, toast } from "../widgets.js";

export function swapCard({ ensemble, link, reload }) {
  if (ensemble.experiment) {
    const help = [
      h("a", { href: link("experiments") }, "Promote an arm or stop it"),
      " before changing a member.",
    ];
    return card("Swap a member", null, empty("An experiment is running", help));
  }
  const outcome = h("div.stack", { "aria-live": "polite" });
  let file;

  const rehearse = (allow = []) => {
    const [chosen, body] = [member.value, new FormData()];
    body.append("file", file);
    const send = (query) => {
      const allowed = allow.map((guard) => ["allow", guard]);
      const options = { method: "PUT", body, version: ensemble.version, query: [...allowed, ...query] };
      return call(route(ensemble.name, "members", chosen), options);
    };
    const swap = () =>
      attempt(outcome, "Building, and waiting for every worker", async () => {
        announce(await send([]));
        reload();
      });
    return attempt(outcome, `Trying ${file.name} as ${chosen}`, async () => {
      try {
        const report = await send([["dry_run", true]]);
        if (!report.changed) return h("p.notice.accent", `${chosen} is this very file already.`);
        const actions = h("div.actions", button("Cancel", cancel), button(`Swap ${chosen}`, swap, "primary"));
        return [h("h3", `Dry run with ${file.name}: nothing has changed yet`), preview(report), actions];
      } catch (error) {
        // A guard's code is its name, and its message says that it can be allowed.
        const insist =
          error.message.includes(`allow \`${error.code}\``) &&
          button("Allow it and try again", () => rehearse([...allow, error.code]));
        return [failure(error), insist && h("div.actions", insist)];
      }
    });
  };
  const take = ([given]) => {
    if (given) file = given;
    if (file) rehearse();
  };
  const cancel = () => {
    file = undefined;
    fill(outcome);
    input.focus();
  };

  const options = Object.entries(ensemble.members).map(([name, { type }]) => [name, `${name} (${type})`]);
  const member = select(options, { onchange: () => take([]) });
  const onchange = () => {
    take(input.files);
    input.value = ""; // so that the same name can be chosen again, once the file is mended
  };
  const input = h("input", { type: "file", "aria-label": "Model file", onchange });
  const drop = h(
    "label.drop",
    {
      ondragover: () => drop.classList.add("over"),
      ondragleave: () => drop.classList.remove("over"),
      ondrop: (event) => {
        drop.classList.remove("over");
        take(event.dataTransfer.files);
      },
    },
    input,
    h("strong", "Drop a model file here, or choose one"),
    h("small.muted", "You will see its effect before anything changes."),
  );
  return card("Swap a member", null, field("Member", member), drop, outcome);
}

/** What a change would do: its edits, and the scores before and after. */
export function preview({
  changes,
  scores_before: before,
  scores_after: after,
  comparison,
  not_compared: notCompared,
  changed_share: share,
  warnings,
}) {
  const change = ({ key, format, sense }) => {
    const gap = after[key] - before?.[key];
    if (!gap || format(after[key]) === format(before[key])) return h("span.muted", "–");
    // Only a difference that is beyond chance is coloured.
    const { low, high } = comparison?.differences[key] ?? {};
    const tone = sense && (low > 0 || high < 0) && (sense * gap > 0 ? "good" : "bad");
    return h("span", { class: tone || undefined }, signed(gap, format));
  };
  const interval = ({ key, format }) => {
    const found = comparison?.differences[key];
    return found ? `${signed(found.low, format)} to ${signed(found.high, format)}` : "";
  };
  const columns = [
    ["On data", ({ name }) => name],
    ["Before", ({ key, format }) => format(before?.[key]), "number"],
    ["After", ({ key, format }) => format(after[key]), "number"],
    ["Change", change, "number"],
    ...(comparison ? [["95% interval", interval, "number"]] : []),
  ];
  const scores = scoresIn(after);
  return [
    h(
      "ul.changes",
      changes.map((text) => h("li", text)),
    ),
    scores.length > 0
      ? table("Scores before and after", columns, scores)
      : h("p.muted", "Without labelled ", h("code", "data"), " there are no scores to compare."),
    comparison && h("p", comparison.summary),
    scores.length > 0 && notCompared && h("p.notice.warn", notCompared),
    typeof share === "number" && h("p", `The answer changes for ${percent(share)} of the rows of data.`),
    warnings.map((warning) => h("p.notice.warn", warning)),
  ];
}

export function announce({ version, warnings }) {
  [`Version ${version} is live.`, ...warnings].forEach(toast);
}
