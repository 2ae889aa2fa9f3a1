// The registry's settings. Edits are a draft, which the server judges, until they are applied.
import { action, byId, call, element, enable, findingList, latestOnly, plural, tag } from "./parts.js";
import { Row, inGroups } from "./rows.js";

let state, rows;
let changes = {};
let support = { families: {}, devices: {} };
const familySwitches = new Map();

const setting = (name) => state.settings.find((each) => each.name === name);
const drafted = ({ name, stored }) => (name in changes ? changes[name] : stored);
const shown = (each) => drafted(each) ?? each.default;
const disabledNames = (text) => text.toLowerCase().split(/[\s,;]+/).filter(Boolean);

const ask = latestOnly("settings", (answer) => {
  state = answer;
  if (!rows) build();
  render();
});

const edit = action(async (values) => {
  for (const [name, value] of Object.entries(values)) {
    if (value === setting(name).stored) delete changes[name];
    else changes[name] = value;
  }
  await ask({ changes });
});

// What choosing the profile does: it also resets the settings that only the others name.
function valuesOf(profile) {
  const names = state.profiles.flatMap(({ values }) => Object.keys(values));
  return Object.fromEntries(names.map((name) => [name, profile.values[name] ?? null]));
}

function build() {
  byId("config-file").textContent = state.file;
  rows = inGroups(byId("settings-groups"), state.settings, ({ name, type, choices, help }) =>
    new Row(name, choices ? "select" : type, help, (value) => {
      const isDefault = value === setting(name).default && setting(name).stored === null;
      edit({ [name]: isDefault ? null : value });
    }));
  for (const profile of state.profiles) {
    const button = element("button", {}, element("strong", {}, profile.name),
      element("span", { class: "help" }, profile.help));
    button.onclick = () => edit(valuesOf(profile));
    byId("profiles").append(button);
  }
}

function buildFamilies() {
  const list = element("div", { class: "families", role: "group", "aria-label": "Solver families" });
  for (const [family, op] of Object.entries(support.families)) {
    const control = element("input", { type: "checkbox", role: "switch", id: `family-${family}` });
    const tags = element("span", { class: "tags" });
    control.oninput = () => {
      const others = disabledNames(shown(setting("disable"))).filter((name) => name !== family);
      edit({ disable: (control.checked ? others : [...others, family]).join(",") || null });
    };
    const title = element("span", {}, element("span", { class: "name" }, family),
      element("span", { class: "help" }, op));
    list.append(element("label", { class: "family" }, control, title, tags));
    familySwitches.set(family, { control, tags });
  }
  rows.get("disable").node.append(list);
}

function renderFamilies() {
  const devices = Object.keys(support.devices);
  const chosen = setting("device").value;
  const device = chosen === "auto" ? (devices[1] ?? "cpu") : chosen;
  const off = disabledNames(shown(setting("disable")));
  const overridden = disabledNames(setting("disable").value).filter((name) => !off.includes(name));
  for (const [family, { control, tags }] of familySwitches) {
    const here = support.devices[device]?.[family];
    const types = here ?? devices.map((each) => support.devices[each][family]).find(Boolean) ?? [];
    control.checked = !off.includes(family);
    tags.replaceChildren(...types.map((type) => tag(type === "e4m3" ? "fp8" : type)),
      here ? tag(`runs on ${device}`, "good") : tag(`not on ${device}`, "warning"));
    if (overridden.includes(family)) tags.append(tag("off by override", "warning"));
  }
}

function render() {
  for (const each of state.settings) {
    const choices = each.name === "device" ? [...each.choices, ...Object.keys(support.devices)] : each.choices;
    rows.get(each.name).show({
      value: shown(each),
      options: [...new Set(choices)].map((choice) => [choice, choice]),
      placeholder: each.overridden ? "" : each.value,
      isSet: drafted(each) !== null,
      inert: each.inert,
      fault: each.fault,
      tags: [
        tag(`default: ${each.default || "empty"}`),
        each.overridden
          ? tag(`overridden: ${each.value || "empty"}, from ${each.origin}`, "warning")
          : tag(`from: ${each.source === "config" ? "config file" : each.source}`, each.source === "config" ? "good" : ""),
        each.name in changes && tag("not applied", "warning"),
        each.needs_restart && tag("needs a restart", "warning"),
        each.inert && tag(`no effect: ${each.inert}`),
      ],
    });
  }
  renderFamilies();
  state.profiles.forEach((profile, i) => {
    const inForce = Object.entries(valuesOf(profile))
      .every(([name, value]) => shown(setting(name)) === (value ?? setting(name).default));
    byId("profiles").children[i].setAttribute("aria-pressed", inForce);
  });
  byId("settings-findings").replaceChildren(...findingList(state.findings));

  const count = Object.keys(changes).length;
  const faulty = state.settings.filter((each) => each.fault).map((each) => each.name);
  byId("settings-status").textContent =
    faulty.length ? `Correct ${faulty.join(", ")} first.` : count ? `${plural(count, "change")} to apply.` : "";
  enable(byId("apply"), count > 0 && !faulty.length, byId("reset-all"));
  enable(byId("discard"), count > 0, byId("reset-all"));
}

byId("reset-all").onclick = () => edit(Object.fromEntries(state.settings.map(({ name }) => [name, null])));
byId("discard").onclick = () => {
  changes = {};
  edit({});
};
byId("apply").onclick = action(async () => {
  const saved = { ...changes };
  await call("settings", { changes: saved, save: true });
  changes = Object.fromEntries(Object.entries(changes).filter(([name, value]) => value !== saved[name]));
  await ask({ changes });
  byId("settings-status").textContent ||= "Saved.";
});
window.addEventListener("beforeunload", (event) => {
  if (Object.keys(changes).length) event.preventDefault();
});

let probing;

export async function open() {
  await ask({ changes });
  probing ??= call("solvers").then((answer) => {
    support = answer;
    buildFamilies();
    render();
    if (support.fault) throw new Error(`The search for devices failed: ${support.fault}`);
  });
  await probing;
}
