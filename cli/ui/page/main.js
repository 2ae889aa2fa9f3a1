// The tabs, which the arrow keys also move between.
import * as database from "./database.js";
import * as doctor from "./doctor.js";
import { action, byId } from "./parts.js";
import * as settings from "./settings.js";
import * as tuning from "./tuning.js";
import * as variables from "./variables.js";

const modules = { settings, variables, tuning, database, doctor };
const tabs = [...document.querySelectorAll("[role=tab]")];
const nameOf = (tab) => tab.getAttribute("aria-controls");

const select = action(async (chosen) => {
  for (const tab of tabs) {
    tab.setAttribute("aria-selected", tab === chosen);
    tab.tabIndex = tab === chosen ? 0 : -1;
    byId(nameOf(tab)).hidden = tab !== chosen;
  }
  history.replaceState(null, "", `?tab=${nameOf(chosen)}`);
  await modules[nameOf(chosen)].open?.();
});

tabs.forEach((tab, i) => {
  tab.onclick = () => select(tab);
  tab.onkeydown = (event) => {
    const to = { ArrowLeft: i - 1, ArrowRight: (i + 1) % tabs.length, Home: 0, End: -1 }[event.key];
    if (to === undefined) return;
    event.preventDefault();
    tabs.at(to).focus();
    select(tabs.at(to));
  };
});

const asked = new URLSearchParams(location.search).get("tab");
select(tabs.find((tab) => nameOf(tab) === asked) ?? tabs[0]);
