// ROCm's variables, and the script that sets them.
import { action, byId, copy, findingList, latestOnly, tag } from "./parts.js";
import { Row, inGroups } from "./rows.js";

let state, rows, values;

const optionsOf = ({ type, choices }) =>
  type === "switch"
    ? [["1", "on (1)"], ["0", "off (0)"]]
    : choices && Object.entries(choices).map(([number, label]) => [number, `${label} (${number})`]);

const ask = latestOnly("variables", (answer) => {
  state = answer;
  if (!rows) build();
  render();
});

const edit = action(async (name, value) => {
  if (value) values[name] = value;
  else delete values[name];
  await ask({ values });
});

function build() {
  values = Object.fromEntries(
    state.variables.filter((each) => each.present).map((each) => [each.name, each.present]));
  rows = inGroups(byId("variables-groups"), state.variables, (each) =>
    new Row(each.name, optionsOf(each) ? "select" : each.type, each.help, (value) => edit(each.name, value)));
}

function render() {
  for (const each of state.variables) {
    const value = values[each.name] ?? "";
    rows.get(each.name).show({
      value,
      options: [["", "not set"], ...(optionsOf(each) ?? [])],
      placeholder: "not set",
      isSet: value !== "",
      inert: each.inert,
      fault: each.fault && `${each.fault} It is left out of the script.`,
      tags: [
        each.meaning.startsWith("alias") && tag(each.meaning, "good"),
        each.present !== null && tag(`now: ${each.present || "empty"}`),
        value !== (each.present ?? "") && tag("needs a restart", "warning"),
        each.inert && tag(`no effect: ${each.inert}`),
      ],
    });
  }
  const script = state.scripts[byId("shell").value];
  byId("script").textContent = script || "Nothing is set.";
  byId("script-status").textContent = "";
  byId("copy-script").disabled = !script;
  byId("variables-findings").replaceChildren(...findingList(state.findings));
}

byId("shell").value = navigator.userAgent.includes("Windows") ? "powershell" : "sh";
byId("shell").oninput = render;
byId("copy-script").onclick = action(() => copy(state.scripts[byId("shell").value], byId("script-status")));
byId("unset-all").onclick = action(async () => {
  values = {};
  await ask({ values });
});

export const open = () => ask({ values });
