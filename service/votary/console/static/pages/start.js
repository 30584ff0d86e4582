// The form that starts an experiment, from a list of strategies and of earlier versions.

import { call, route } from "../api.js";
import { h } from "../dom.js";
import { SCORES, metricName, when } from "../format.js";
import { attempt, card, field, select } from "../widgets.js";

const NOT_LIVE = ["arm", "canary", "auto", "stop"]; // routes in the history that make no version live

// `needs` is "data" for a combiner that learns; `only` is the task that it suits.
const STRATEGIES = [
  { arm: "equal", title: "Equal vote", about: "The plain mean of all members.", combiner: { kind: "vote" } },
  {
    arm: "majority",
    title: "Majority vote",
    about: "One member, one vote.",
    only: "classification",
    combiner: { kind: "vote", voting: "hard" },
  },
  {
    arm: "median",
    title: "Median",
    about: "The middle answer, which ignores outliers.",
    only: "regression",
    combiner: { kind: "vote", voting: "median" },
  },
  {
    arm: "greedy",
    title: "Learned weights",
    about: "Picks members greedily, and may drop some.",
    needs: "data",
    combiner: { kind: "vote", weights: "greedy" },
  },
  {
    arm: "stack",
    title: "Stack",
    about: "A meta-learner over the members' outputs.",
    needs: "data",
    combiner: { kind: "stack" },
  },
  {
    arm: "gate",
    title: "Mixture of experts",
    about: "Weights that depend on the row.",
    needs: "data",
    combiner: { kind: "gate" },
  },
  {
    arm: "cascade",
    title: "Cascade",
    about: "Cheapest first; differs on at most 2% of rows.",
    needs: "data",
    rows: 149, // the fewest that can bound disagreement by 2% at 95% confidence
    only: "classification",
    combiner: { kind: "cascade", max_disagreement: 0.02 },
  },
];

export async function startForm({ ensemble, signal, go }) {
  const { versions: history } = await call(route(ensemble.name, "versions"), { signal });
  const task = ensemble.classes ? "classification" : "regression";
  const strategies = STRATEGIES.filter(
    ({ only = task, needs, rows = 0 }) =>
      only === task && (!needs || (ensemble.scores && ensemble.data_rows >= rows)),
  );
  const earlier = new Map(
    history
      .filter((entry) => entry.kept)
      .toReversed()
      .map((entry) => [entry.version, entry]),
  );
  earlier.delete(ensemble.version);
  const about = (version) => {
    const live = history.find((entry) => entry.version === version && !NOT_LIVE.includes(entry.route));
    return live ? `Last made live ${when(live.at)}.` : "Built for an experiment, and never live.";
  };
  const versions = [...earlier.keys()].slice(-3).map((version) => ({
    arm: `version-${version}`,
    title: `Version ${version}`,
    about: about(version),
    version,
  }));
  const choices = [...strategies, ...versions].map((choice) => ({
    ...choice,
    box: h("input", { type: "checkbox" }),
  }));

  const tasks = ensemble.classes?.length === 2 ? [ensemble.task, "two classes"] : [ensemble.task];
  if (ensemble.costs) tasks.push("costs");
  const metrics = Object.keys(SCORES).filter((key) => tasks.includes(SCORES[key].experiment));
  const metric = select([["", "Choose…"], ...[...metrics, "reward"].map((key) => [key, metricName(key)])], {
    required: true,
  });
  const title = h("input", {
    required: true,
    maxlength: 64,
    pattern: "[A-Za-z0-9][A-Za-z0-9_.\\-]*",
    title: "Letters, digits, dots, dashes and underscores",
    value: `trial-${new Date().toISOString().slice(0, 19).replace(/[-:]/g, "").replace("T", "-")}`,
  });
  const share = h("input", { type: "number", min: 1, max: 99, value: 10, required: true, disabled: true });
  const mode = select(
    [
      ["shadow", "Shadow"],
      ["split", "Split"],
    ],
    {
      onchange: () => (share.disabled = mode.value !== "split"),
    },
  );
  const start = h("button.primary", "Start experiment");
  const outcome = h("div.stack");

  const onsubmit = async (event) => {
    event.preventDefault();
    start.disabled = true;
    await attempt(outcome, "Building the arms", async () => {
      const chosen = choices.filter(({ box }) => box.checked);
      if (chosen.length === 0)
        throw new Error("Choose at least one strategy to compare with the live version.");
      const arms = Object.fromEntries(
        chosen.map(({ arm, combiner, version }) => [arm, { combiner, version }]),
      );
      const json = { name: title.value, mode: mode.value, metric: metric.value, arms };
      if (mode.value === "split") {
        const each = chosen.map(({ arm }) => [arm, share.value / 100 / chosen.length]);
        json.shares = { control: 1 - share.value / 100, ...Object.fromEntries(each) };
      }
      await call(route(ensemble.name, "experiments"), { method: "POST", json });
      go("experiments", json.name);
    });
    start.disabled = false;
  };

  const boxes = choices.map(({ box, title, about }) =>
    h("label.choice", box, h("strong", title), h("small", about)),
  );
  const form = h(
    "form.stack",
    { onsubmit },
    h("fieldset", h("legend", "Strategies to try"), h("div.tiles.tight", boxes)),
    !ensemble.scores &&
      h("p.muted", "Add ", h("code", "data"), " to the definition for strategies that learn."),
    h(
      "div.fields.wide",
      field("Name", title),
      field("Metric", metric, "On unbalanced classes, accuracy flatters."),
      field("Mode", mode, "In shadow, callers get control's answer. Split if labels depend on the answer."),
      field("Traffic for the new arms (%)", share, "Split mode only."),
    ),
    outcome,
    h("div.actions", start),
  );
  return card("Start an experiment", `against version ${ensemble.version}, on live traffic`, form);
}
