import { element } from "./dom.js";

// An input with its label. `attributes` has its `name`.
export const field = (label, attributes) => element("label", {}, label, element("input", attributes));
export const needed = (label, name, more = {}) => field(label, { name, required: "", ...more });
export const count = (label, name, value) => field(label, { name, value, type: "number", min: 0, step: "any" });
export const tick = (label, name) => element("label.tick", {}, element("input", { name, type: "checkbox" }), label);

export function choice(label, name, options, chosen) {
  const option = ([value, text]) => element("option", { value, ...(`${value}` === chosen && { selected: "" }) }, text);
  return element("label", {}, label, element("select", { name }, options.map(option)));
}

// `work` gets the values by name: text without the spaces around it, a number, null for no number, or a tick's state.
export function form(button, fields, work) {
  function valueOf({ type, value, checked }) {
    if (type === "checkbox") return checked;
    return type === "number" ? (value === "" ? null : Number(value)) : value.trim();
  }
  function submit({ target }) {
    const named = [...target.elements].filter((each) => each.name);
    return work(Object.fromEntries(named.map((each) => [each.name, valueOf(each)])));
  }
  return element("form.row.fields", { submit }, fields, element("button", {}, button));
}
