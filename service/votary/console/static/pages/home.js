// Every ensemble at a glance, and the definitions that could not be served.

import { call, poll, route } from "../api.js";
import { h } from "../dom.js";
import { combinerName, percent, plural, scoresIn } from "../format.js";
import { badge, command, empty, prose, stats } from "../widgets.js";

export function home({ ensembles, problems, signal, link, reload }) {
  const seen = (listing) =>
    JSON.stringify([listing.ensembles.map((e) => [e.name, e.version]), listing.problems]);
  const watch = async (first) => {
    if (!first && seen(await call(route(), { signal, quiet: true })) !== seen({ ensembles, problems }))
      reload();
  };
  poll(signal, watch, () => {});

  const notices = Object.entries(problems).map(([name, why]) =>
    h("p.notice.bad", h("span", h("b", name), ": ", prose(why))),
  );
  const help = "Put a definition in the models folder and it appears here. For four examples, run:";
  return [
    h("header.title", h("h1", "Ensembles"), h("p.muted", `${ensembles.length} being served`)),
    notices,
    ensembles.length > 0
      ? h(
          "div.tiles",
          ensembles.map((ensemble) => tile(ensemble, link(ensemble.name))),
        )
      : h("section.card", empty("Nothing is being served yet", help), command("votary demo")),
  ];
}

function tile(ensemble, href) {
  const members = Object.entries(ensemble.members);
  const part = ([member, { weight }], i) => {
    const style = { flex: `${weight} 1 0`, background: `var(--series-${i % 10})` };
    return weight > 0 && h("i", { style, title: `${member}: ${percent(weight)}` });
  };
  const scores = scoresIn(ensemble.scores).slice(0, 2);
  const compiled = members.filter(([, member]) => member.compiled).length;
  const marks = h(
    "span.row",
    ensemble.experiment && badge("Experiment", "warn"),
    badge(`Version ${ensemble.version}`),
  );
  return h(
    "a.card",
    { href },
    h("header", h("h2", ensemble.name), marks),
    h("p.muted", `${combinerName(ensemble)} of ${plural(members.length, "member")}`),
    h(members.length > 20 ? "div.strip.dense" : "div.strip", members.map(part)),
    stats([
      ...scores.map(({ key, name, format }) => [name, format(ensemble.scores[key])]),
      ["Compiled", `${compiled} of ${members.length}`],
    ]),
  );
}
