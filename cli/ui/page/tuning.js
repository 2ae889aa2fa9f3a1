// Starts a search, follows it, and draws each problem's candidates.
import { action, byId, call, element, enable, milliseconds, plural, tag } from "./parts.js";

const POLL_MS = 200;
let following = false;

function bar({ solver, configuration, ms }, slowest, isChosen) {
  const length = element("div", { class: "length" });
  length.style.width = `${(100 * ms) / slowest}%`;
  return element("div", { role: "row", class: isChosen ? "chosen" : "" },
    element("code", { role: "rowheader" }, `${solver} `, element("span", { class: "help" }, configuration)),
    element("div", { role: "cell" }, length),
    element("span", { role: "cell", class: "number" }, milliseconds(ms)));
}

// A problem that was not searched has only the estimates.
function chart(record) {
  const timed = record.timings.length > 0;
  const estimates = record.candidates
    .filter((each) => each.estimated_ms !== null)
    .map((each) => ({ ...each, ms: each.estimated_ms }));
  const bars = (timed ? record.timings : estimates).sort((a, b) => a.ms - b.ms);
  const isChosen = (each) => each.solver === record.solver && each.configuration === record.configuration;
  return element("div", { class: "card padded" },
    element("code", { class: "name" }, record.problem),
    element("div", {}, element("span", { class: "tags" },
      tag(record.device),
      tag(timed ? "timed" : "estimates only"),
      !timed && record.ms !== null && tag(`already tuned: ${milliseconds(record.ms)}`),
      record.gain !== null && tag(`${record.gain.toFixed(2)}× the untuned choice`, "good"))),
    !record.ok && element("p", { class: "fault" }, record.reason),
    element("div", { class: "chart", role: "table", "aria-label": "Candidates" },
      ...bars.map((each) => bar(each, bars.at(-1).ms, isChosen(each)))));
}

function showProgress({ state, total, current, messages }) {
  const done = byId("charts").children.length;
  const running = state === "running";
  byId("tune").disabled = byId("cancel").disabled = false;
  enable(byId("tune"), !running, byId("cancel"));
  enable(byId("cancel"), running, byId("tune"));
  byId("progress").hidden = !running;
  if (done > 0) byId("progress").value = done / total;
  else byId("progress").removeAttribute("value");
  const count = `${done} of ${plural(total, "problem")}`;
  const status = {
    idle: "",
    running: current ? `Tuning ${done + 1} of ${total}: ${current}` : "Reading…",
    done: `Finished ${count}.`,
    cancelled: `Cancelled after ${count}, whose records are kept.`,
    failed: `Finished ${count}, with the faults below.`,
  }[state];
  if (byId("tuning-status").textContent !== status) byId("tuning-status").textContent = status;
  byId("tuning-messages").textContent = messages;
  byId("tuning-messages").hidden = !messages;
}

async function follow() {
  if (following) return;
  following = true;
  try {
    for (;;) {
      const progress = await call("tuning/progress", { from: byId("charts").children.length });
      byId("charts").append(...progress.results.map(chart));
      showProgress(progress);
      if (progress.state !== "running") return;
      await new Promise((resume) => setTimeout(resume, POLL_MS));
    }
  } finally {
    following = false;
  }
}

byId("tune").onclick = action(async () => {
  await call("tuning/start", { text: byId("problems").value, again: byId("again").checked });
  byId("charts").replaceChildren();
  await follow();
});
byId("cancel").onclick = action(() => call("tuning/cancel"));

export const open = follow;
