// The fields for a member's keys, which say how its model was used, and for new `data`. Few swaps need any,
// so a field shows only once the user or a refusal asks for it.

import { h } from "../dom.js";
import { field, select } from "../widgets.js";

const text = () => h("input", { autocomplete: "off", spellcheck: "false" });
const files = (multiple) => h("input", { type: "file", multiple });
const oneOf = (...values) => select([["", "Unchanged"], ...values.map((value) => [value, value])]);
const NEEDS_DATA = ["needs_data", "missing_column"]; // the refusals that other `data` can mend

/** Each field goes by its name in a definition, since that is how a refusal asks for it. */
export function keyFields() {
  const kept = {
    classes: [text(), "The labels that its 0, 1, … stand for, such as: no, yes"],
    columns: [text(), "Its inputs in order, such as: age, income"],
    before: [files(true), "The scalers or encoders that ran first, in order"],
    output: [oneOf("exp", "expm1"), "What undoes the logarithm that it predicts"],
    key: [text(), "Its place in a saved dict or list"],
    dummies: [text(), "The columns that get_dummies expanded"],
    types: [text(), "The types of its columns, such as postcode: text"],
    dtype: [oneOf("float32", "float64"), "The width of its inputs"],
    sparse: [oneOf("true", "false"), "Whether it was given a sparse matrix"],
    rounds: [oneOf("best", "all"), "For a booster that stopped early"],
    missing: [oneOf("nan", "absent"), "How its DictVectorizer gets a missing value"],
    expect: [files(), "Rows with the answers that it must give"],
    oof: [files(), "Its out-of-fold answers for the data"],
  };
  const others = {
    folds: [files(true), "The models of a cross-validation, in place of one file"],
    weight: [h("input", { type: "number", step: "any", min: 0 }), "Its weight in a vote"],
    data: [files(), "New labelled rows for the ensemble"],
    target: [text(), "The column of the data that has the labels"],
    fold: [text(), "The column of the data that has the folds"],
  };
  const all = Object.entries({ ...kept, ...others }).map(([key, [control, help]]) => {
    control.addEventListener("input", () => reveal(key)); // A redraw may put an entry back.
    return { key, control, element: Object.assign(field(key, control, help), { hidden: true }) };
  });
  const forget = h("input", { type: "checkbox" });
  const given = h(
    "div.stack",
    { hidden: true },
    all.map(({ element }) => element),
    h(
      "label.choice",
      forget,
      h("strong", "Forget the kept keys"),
      h("small", "Otherwise it keeps the old model's."),
    ),
    h("div.actions", h("button", "Try with these keys")),
  );
  const reveal = (key) => {
    const found = all.find((each) => each.key === key);
    if (found) found.element.hidden = given.hidden = false;
  };
  const adder = select([["", "Add a member key, or new data…"], ...all.map(({ key }) => [key, key])], {
    "aria-label": "Add a key",
    onchange: () => {
      reveal(adder.value);
      adder.value = "";
    },
  });

  /** The form's fields, as pairs of a name and a text or a file. The API removes a key that is empty. */
  const read = () =>
    all.flatMap(({ key, control }) => {
      const values = control.files ? [...control.files] : [control.value.trim()].filter(Boolean);
      if (values.length === 0 && forget.checked && key in kept) values.push("");
      return values.map((value) => [key, value]);
    });

  /** Shows the fields that a refusal names. Many name `data` without asking for other rows. */
  const offer = ({ code, message }) => {
    const named = [...message.matchAll(/`(\w+)[`:]/g)].map(([, key]) => key);
    named.filter((key) => key !== "data" || NEEDS_DATA.includes(code)).forEach(reveal);
  };
  return { element: h("div.stack", h("div.field", adder), given), read, offer };
}
