// The row of a setting or a variable. It is made once and then updated, so that it keeps the focus.
import { element, enable } from "./parts.js";

function makeControl(kind) {
  if (kind === "select") return element("select");
  if (kind === "switch") return element("input", { type: "checkbox", role: "switch" });
  const inputmode = { integer: "numeric", number: "decimal" }[kind] ?? "text";
  return element("input", { type: "text", inputmode, spellcheck: "false", autocomplete: "off" });
}

export class Row {
  // change(text) tells of an edit, and change(null) of a reset.
  constructor(name, kind, help, change) {
    const id = `control-${name}`;
    this.kind = kind;
    this.control = makeControl(kind);
    this.control.id = id;
    this.control.setAttribute("aria-describedby", `${id}-tags ${id}-help ${id}-fault`);
    this.control.oninput = () =>
      change(kind === "switch" ? (this.control.checked ? "on" : "off") : this.control.value);
    this.reset = element("button", { class: "quiet", "aria-label": `Reset ${name}` }, "Reset");
    this.reset.onclick = () => change(null);
    this.tags = element("span", { class: "tags", id: `${id}-tags` });
    this.fault = element("p", { class: "fault", id: `${id}-fault` });
    this.node = element("div", { class: "row", id: `row-${name}` },
      element("div", {},
        element("label", { class: "name", for: id }, name), this.tags,
        element("p", { class: "help", id: `${id}-help` }, help), this.fault),
      element("div", { class: "control" }, this.reset, this.control));
  }

  // `options` are pairs of a value and its label. A value that is not among them is added.
  show({ value, options = [], placeholder = "", isSet, tags, inert, fault }) {
    const { control } = this;
    if (this.kind === "select") {
      const all = options.some(([each]) => each === value) ? options : [...options, [value, value]];
      if (JSON.stringify(all) !== this.listed) {
        control.replaceChildren(...all.map(([each, label]) => new Option(label, each)));
      }
      this.listed = JSON.stringify(all);
    }
    if (this.kind === "switch") control.checked = value === "on";
    else if (control.value !== value) control.value = value;
    control.placeholder = placeholder;
    control.setAttribute("aria-invalid", Boolean(fault));
    enable(this.reset, isSet, control);
    this.tags.replaceChildren(...tags.filter(Boolean));
    this.fault.textContent = fault;
    this.node.classList.toggle("inert", Boolean(inert));
  }
}

// Fills the container with a card for each group, and returns the rows by name.
export function inGroups(container, items, makeRow) {
  const cards = new Map();
  const rows = new Map();
  for (const item of items) {
    if (!cards.has(item.group)) {
      cards.set(item.group, element("div", { class: "card", role: "group", "aria-label": item.group }));
      container.append(element("h2", {}, item.group), cards.get(item.group));
    }
    rows.set(item.name, makeRow(item));
    cards.get(item.group).append(rows.get(item.name).node);
  }
  return rows;
}
