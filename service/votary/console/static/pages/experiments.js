// An ensemble's experiments: the one chosen (or the newest) in full, a form to start one, and the list.

import { call, curl, poll, route } from "../api.js";
import { chart } from "../charts.js";
import { fill, h } from "../dom.js";
import {
  SCORES,
  capital,
  count,
  metricName,
  milliseconds,
  number,
  percent,
  plural,
  signed,
  when,
} from "../format.js";
import {
  ask,
  attempt,
  badge,
  button,
  card,
  command,
  failure,
  name,
  refresh,
  table,
  toast,
} from "../widgets.js";
import { startForm } from "./start.js";

const TONES = { better: "good", worse: "bad", withheld: "warn", running: "accent", promoted: "good" };
const mark = (word) => badge(capital(word.replace("_", " ")), TONES[word]);

export async function experiments(page) {
  const { ensemble, part, link } = page;
  const { experiments: all } = await call(route(ensemble.name, "experiments"), { signal: page.signal });
  const running = all.find(({ status }) => status === "running");
  const shown = part ?? running?.name;
  const columns = [
    ["Name", (row) => h("a", { href: link("experiments", row.name) }, row.name)],
    ["Status", ({ status }) => mark(status)],
    ["Mode", ({ mode }) => capital(mode)],
    ["Metric", ({ metric }) => metricName(metric)],
    ["Started", (row) => when(row.started_at)],
    ["Promoted", ({ promoted }) => promoted ?? "–"],
  ];
  const another = part && !running && h("a", { href: link("experiments") }, "Start another");
  return [
    shown ? await watch(page, shown) : await startForm(page),
    all.length > 0 && card("All experiments", another, table("Experiments", columns, all)),
  ];
}

async function watch(page, experiment) {
  const { ensemble, signal } = page;
  const url = (...parts) => route(ensemble.name, "experiments", experiment, ...parts);
  const first = await call(url(), { signal });
  const running = first.status === "running";
  const shares = SCORES[first.metric]?.format === percent;
  const score = shares ? percent : number;
  const gap = (value) => (value === null ? "–" : signed(value, score));
  const [verdict, trouble, arms, members] = [h("div.stack"), h("div.stack"), h("div"), h("div")];

  const end = async (title, confirm, text, action, json, query) => {
    if (!(await ask(title, confirm, text))) return;
    await attempt(outcome, "Waiting for every worker", async () => {
      await call(url(action), { method: "POST", json, query });
      toast(json ? `${json.arm} is live.` : "The experiment has stopped.");
      page.go("experiments", experiment);
    });
  };
  const outcome = h("div.stack");
  const stop = () => {
    const text = h("p", "Every caller gets control's answer. Labels that come later still count.");
    return end(`Stop ${experiment}?`, "Stop", text, "stop");
  };

  const challengers = Object.keys(first.arms).filter((arm) => arm !== "control");
  let latest = first;
  const panels = challengers.map((arm) => {
    const plot = chart({
      title: `${metricName(first.metric)} minus control's`,
      lines: [
        { label: "High", colour: "--accent", width: 0.5, key: false },
        { label: "Low", colour: "--accent", width: 0.5, key: false },
        { label: "Difference", colour: "--accent", width: 2 },
        { colour: "--muted", dash: [4, 4], width: 1 },
      ],
      band: [1, 2],
      format: gap,
      x: { label: "labelled observations", format: count },
      range: () => frame(latest.arms[arm]),
      height: 230,
      signal,
    });
    const promote = () => {
      const text = `Version ${first.versions[arm]} goes live for every caller, and the experiment ends.`;
      const { verdict } = latest.arms[arm];
      const worse = verdict === "worse" || latest.actions.some((each) => each.arm === arm && each.action === "retire");
      const doubt = worse
        ? "It has been shown to be worse than control."
        : verdict !== "better" && "It has not been shown to be better than control.";
      const content = [h("p", text), doubt && h("p.notice.warn", doubt)];
      return end(`Promote ${arm}?`, "Promote", content, "promote", { arm }, worse && { allow: "worse" });
    };
    const action = running && button(`Promote ${arm}`, promote);
    const words = h("p");
    const element = card(
      arm,
      `version ${first.versions[arm]}`,
      words,
      plot,
      action && h("div.actions", action),
    );
    const show = (report) => {
      const own = report.arms[arm];
      const looks = own.history.map((look) => [
        look.observations,
        ...look.interval.toReversed(),
        look.difference,
        0,
      ]);
      plot.hidden = looks.length === 0;
      plot.show([0, 1, 2, 3, 4].map((i) => looks.map((look) => look[i])));
      fill(words, mark(own.verdict ?? "undecided"), " ", describe(own, report, gap));
      if (action) action.className = report.winner === arm ? "primary" : "plain";
    };
    return { element, show };
  });

  const recalled = ensemble.classes?.length === 2 ? String(ensemble.classes[1]) : null;
  const columns = [
    ["Arm", ([arm]) => name(arm)],
    ["Version", ([, arm]) => arm.version, "number"],
    first.shares && ["Share", ([arm]) => percent(latest.shares[arm]), "number"],
    ["Rows", ([, arm]) => count(arm.rows), "number"],
    ["Labelled", ([, arm]) => count(arm.labelled), "number"],
    [metricName(first.metric), ([, arm]) => score(arm.score), "number"],
    ["Difference", ([, arm]) => gap(arm.difference), "number"],
    first.mode === "shadow" && ["Disagrees", ([, arm]) => percent(arm.disagreement), "number"],
    recalled &&
      first.metric !== "recall" && [`Recall of ${recalled}`, ([, arm]) => percent(arm.recall?.[recalled]), "number"],
    recalled && ["Positive rate", ([, arm]) => percent(arm.positive_rate), "number"],
    ["Per row", ([, arm]) => milliseconds(arm.latency_ms), "number"],
    ["Errors", ([, arm]) => count(arm.errors), "number"],
  ].filter(Boolean);
  const memberColumns = [
    ["Member", ([member]) => name(member)],
    [metricName(first.metric), ([, value]) => score(value), "number"],
  ];
  const facts = h("p.muted");
  const actions = h("ul.changes", { "aria-label": "Automatic actions" });
  const help = feedbackHelp(ensemble, first);

  const step = async (isFirst) => {
    if (!isFirst) latest = await call(url(), { signal, quiet: true });
    if (latest.status !== first.status) return page.go("experiments", experiment);
    const tone = latest.winner ? "good" : "accent";
    if (verdict.textContent !== latest.summary) fill(verdict, h(`p.notice.lead.${tone}`, latest.summary));
    refresh(arms, table("Arms", columns, Object.entries(latest.arms)));
    refresh(members, table("Members' live scores", memberColumns, Object.entries(latest.members)));
    panels.forEach((panel) => panel.show(latest));
    fill(facts, tallies(latest));
    fill(
      actions,
      latest.actions.map(({ at, summary }) => h("li", `${when(at)}: ${summary}`)),
    );
    actions.hidden = latest.actions.length === 0;
    fill(trouble);
    help.hidden = latest.labelled > 0;
  };
  poll(signal, step, (error) => fill(trouble, failure(error)));

  const note = h(
    "span.row",
    mark(first.status),
    `${capital(first.mode)} mode, since ${when(first.started_at)}`,
  );
  const footer = h("div.actions.spread", facts, running && button("Stop experiment", stop));
  return [
    card(experiment, note, trouble, verdict, arms, actions, footer, outcome),
    help,
    h(
      "div.halves",
      panels.map(({ element }) => element),
    ),
    Object.keys(first.members).length > 0 &&
      card("Members", "each on the labelled rows that it ran for", members),
  ];
}

/** The first intervals are far wider than the last. So the axis spans only the later ones, and zero. */
function frame({ history }) {
  const ends = [0, ...history.slice(Math.floor(history.length / 6)).flatMap((look) => look.interval)];
  const [low, high] = [Math.min(...ends), Math.max(...ends)];
  const margin = 0.1 * (high - low) || 1;
  return [low - margin, high + margin];
}

function describe(arm, report, gap) {
  if (arm.reason) return arm.reason;
  if (!arm.interval || !arm.observations) return "Its interval appears with the first labels.";
  const [low, high] = arm.interval.map(gap);
  const sense = report.higher_is_better ? "higher" : "lower";
  const wait = arm.labels_needed ? ` About ${plural(arm.labels_needed, "more label")} should decide.` : "";
  return `Between ${low} and ${high} against control, where ${sense} is better.${wait}`;
}

function tallies(report) {
  const others = {
    queued: "in the label queue",
    untrusted: "with an untrusted label",
    replaced: "with a replaced label",
    overruled: "with an untrusted label overruled",
    waiting: "too young to count",
    defaulted: "given the default label",
    without_unit: "without a unit",
    repeated: "repeated",
    dropped: "dropped",
    unmatched_feedback: "labels with no prediction",
  };
  const parts = Object.entries(others).flatMap(([key, text]) =>
    report[key] ? `${count(report[key])} ${text}` : [],
  );
  return [plural(report.rows, "row"), `${count(report.labelled)} labelled`, ...parts].join(" · ");
}

function feedbackHelp(ensemble, { metric }) {
  const outcome = metric === "reward" ? { reward: 1 } : { label: ensemble.classes?.[0] ?? 0 };
  const json = { feedback: [{ id: "order-17", ...outcome }] };
  const text = "When you learn how a prediction turned out, send that with the prediction's id.";
  return card(
    "Waiting for labels",
    null,
    h("p.muted", text),
    command(curl(route(ensemble.name, "feedback"), json)),
  );
}
