// What the tabs share. Text only ever enters the page as text nodes.

export const byId = (id) => document.getElementById(id);

export function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children.filter(Boolean));
  return made;
}

export const tag = (text, kind = "") => element("span", { class: `tag ${kind}` }, text);
export const plural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
export const milliseconds = (ms) => `${Number(ms.toPrecision(3))} ms`;

export async function call(name, request = {}) {
  const options = {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(request),
  };
  const response = await fetch(`api/${name}`, options).catch(() => {
    throw new Error("Tilewave does not answer. Start tilewave ui again, and open its new address.");
  });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

// Runs what the user asked for, and shows any error in the header.
export const action = (work) => async (...given) => {
  byId("trouble").hidden = true;
  try {
    await work(...given);
  } catch (error) {
    byId("trouble").textContent = error.message;
    byId("trouble").hidden = false;
  }
};

// Answers may overtake one another, and only that to the latest request is shown.
export function latestOnly(name, show) {
  let count = 0;
  return async (request) => {
    const own = ++count;
    const answer = await call(name, request);
    if (own === count) show(answer);
  };
}

// A button that becomes disabled would drop the keyboard's focus to the top of the page.
export function enable(button, enabled, heir) {
  if (!enabled && document.activeElement === button) heir.focus();
  button.disabled = !enabled;
}

export async function copy(text, status) {
  await navigator.clipboard.writeText(text);
  status.textContent = "Copied.";
}

export function findingList(findings) {
  return findings.map(({ severity, subject, text, evidence, remedy }) =>
    element("div", { class: `finding ${severity}` },
      subject && element("code", { class: "name" }, subject),
      element("p", {}, element("strong", {}, `${severity[0].toUpperCase()}${severity.slice(1)}: `), text),
      evidence && element("code", {}, evidence),
      element("p", { class: "help" }, remedy)));
}

export function table(label, columns, rows) {
  const head = element("tr", {}, ...columns.map((name) => element("th", { scope: "col" }, name)));
  const body = rows.map((cells) => element("tr", {}, ...cells));
  return element("div", { class: "card scroll" },
    element("table", { "aria-label": label }, element("thead", {}, head), element("tbody", {}, ...body)));
}
