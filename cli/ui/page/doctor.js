// Runs the doctor, and shows its report with the findings first.
import { action, byId, call, copy, element, findingList, table } from "./parts.js";

let markdown;

const cell = ({ text, code, bad }) =>
  element("td", { class: bad ? "bad" : "" }, text && `${text} `, code && element("code", {}, code));

function show({ ok, findings, sections }) {
  const tables = sections
    .filter(({ title }) => title !== "Findings")
    .flatMap(({ title, columns, rows }) => [
      element("h2", {}, title),
      table(title, columns, rows.map((row) => row.map(cell))),
    ]);
  byId("report").replaceChildren(...findingList(findings), ...tables);
  byId("doctor-status").textContent = ok ? "No check failed." : "Some checks failed.";
}

byId("examine").onclick = action(async () => {
  if (!byId("examining").hidden) return;
  byId("examining").hidden = false;
  byId("doctor-status").textContent = "Testing…";
  try {
    const report = await call("doctor");
    markdown = report.markdown;
    byId("copy-report").disabled = false;
    show(report);
  } catch (error) {
    byId("doctor-status").textContent = "It did not run.";
    throw error;
  } finally {
    byId("examining").hidden = true;
  }
});
byId("copy-report").onclick = action(() => copy(markdown, byId("doctor-status")));
