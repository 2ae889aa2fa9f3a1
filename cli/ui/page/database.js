// Lists and clears the tuning database.
import { action, byId, call, element, latestOnly, milliseconds, plural, table, tag } from "./parts.js";

function cells({ problem, solver, configuration, ms, untuned_ms, hardware, database, stale }) {
  return [
    element("td", {}, element("code", {}, problem), " ",
      stale && tag("stale", "warning"), database === "system" && tag("system")),
    element("td", {}, element("code", {}, solver), element("p", { class: "help" }, configuration)),
    element("td", { class: "number" }, milliseconds(ms)),
    element("td", { class: "number" }, `${(ms > 0 ? untuned_ms / ms : 1).toFixed(2)}×`),
    element("td", { class: "help" }, hardware),
  ];
}

const ask = latestOnly("database", ({ folder, total, matching, records }) => {
  byId("db-folder").textContent = folder;
  const part = matching < total ? `${matching} of ` : "";
  const limit = records.length < matching ? ` The newest ${records.length} are shown.` : "";
  byId("database-status").textContent = `${part}${plural(total, "record")}.${limit}`;
  const columns = ["Problem", "Solver", "Time", "Gain", "Hardware"];
  byId("records").replaceChildren(records.length ? table("Records", columns, records.map(cells)) : "");
});

export const open = () => ask({ search: byId("search").value });

const clear = action(async (stale) => {
  byId("confirm-clear").close();
  const { deleted } = await call("database/clear", { stale });
  await open();
  byId("database-status").prepend(`Deleted ${deleted}. `);
});

byId("search").oninput = action(open);
byId("clear-stale").onclick = () => clear(true);
byId("clear").onclick = () => byId("confirm-clear").showModal();
byId("keep").onclick = () => byId("confirm-clear").close();
byId("delete").onclick = () => clear(false);
