import { MOST_RESULTS, RECENT_RUNS, readLoads } from "./results.js";

const CHANGES = ["inserted", "updated", "deleted"];
const COUNTS = ["source", ...CHANGES, "unchanged", "duplicate", "stale", "target"];
const BAR_HEIGHT = 84;

// Strings become text nodes, so a name can never become markup.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const number = (count) => (typeof count === "number" ? count.toLocaleString() : "–");
const sum = (numbers) => numbers.reduce((total, count) => total + (Number(count) || 0), 0);
const notice = (title, text) => element("p", { className: "notice" }, element("strong", {}, title), text);

function chart(runs, loads) {
  const bars = runs
    .map((run) => ({ run, real: loads.filter((load) => load.runId === run.dag_run_id && !load.dry_run) }))
    .filter(({ real }) => real.length)
    .map(({ run, real }) => ({ run, counts: CHANGES.map((kind) => sum(real.map((load) => load[`${kind}_rows`]))) }));
  const tallest = Math.max(1, ...bars.map(({ counts }) => sum(counts)));
  const columns = bars.map(({ run, counts }) => {
    const pieces = CHANGES.flatMap((kind, n) => {
      const piece = element("div", { className: kind });
      piece.style.height = `${(counts[n] / tallest) * BAR_HEIGHT}px`;
      return counts[n] ? [piece] : [];
    });
    const title = `${run.dag_run_id}: ${CHANGES.map((kind, n) => `${number(counts[n])} ${kind}`).join(", ")}`;
    const day = new Date(run.logical_date ?? run.run_after).toISOString().slice(0, 10);
    const bar = element("div", { className: "bar" }, ...pieces, number(sum(counts)));
    return element("div", { className: "run", title, role: "img", ariaLabel: title }, bar, day);
  });
  return element("div", { className: "chart" }, ...columns);
}

function latestCounts(loads) {
  const latest = new Map(loads.map((load) => [load.task, load]));
  const row = (tag, properties, cells) => element("tr", properties, ...cells.map((cell) => element(tag, {}, cell)));
  const rows = [...latest.values()].map((load) => {
    const stale = { className: "stale", title: "Some rows were left alone because the table held something newer." };
    const action = load.dry_run ? `${load.action} (dry run)` : load.action;
    return row("td", load.stale_rows ? stale : {}, [load.task, action, load.runId, ...COUNTS.map((c) => number(load[`${c}_rows`]))]);
  });
  const head = element("thead", {}, row("th", {}, ["task", "action", "latest run", ...COUNTS]));
  return element("div", { className: "counts" }, element("table", {}, head, element("tbody", {}, ...rows)));
}

function tableSection(table, runs, loads) {
  const legend = element("div", { className: "legend" }, ...CHANGES.map((kind) => element("span", { className: kind }, kind)));
  return element("section", {}, element("header", {}, element("h2", {}, table), legend), chart(runs, loads), latestCounts(loads));
}

async function page(dagId) {
  try {
    const { runs, loads, complete } = await readLoads(dagId);
    if (!loads.length) {
      const how = "Counts appear here once a task such as Scd2MergeOperator or @task.append_table has succeeded.";
      return [notice(runs.length ? `No loads in this DAG's last ${RECENT_RUNS} runs` : "This DAG has not run yet", how)];
    }
    const tables = [...new Set(loads.map((load) => load.table))].sort();
    const sections = tables.map((table) => tableSection(table, runs, loads.filter((load) => load.table === table)));
    return complete ? sections : [element("p", { className: "note" }, `Showing the latest ${MOST_RESULTS} loads.`), ...sections];
  } catch (error) {
    if (error.status === 401) return [notice("You are not signed in", "Sign in to Airflow, then reload this page.")];
    if (error.status === 403) return [notice("No access", "This tab needs permission to read the DAG's runs and XComs.")];
    return [notice("The loads could not be read", `Airflow answered: ${error.message}. Reload to try again.`)];
  }
}

// Inside Airflow's page, follow its theme switch; on its own, follow the system.
function followTheme() {
  const host = window.frameElement?.ownerDocument.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  const apply = () => document.documentElement.classList.toggle("dark", host ? host.classList.contains("dark") : system.matches);
  if (host) new MutationObserver(apply).observe(host, { attributeFilter: ["class"] });
  system.addEventListener("change", apply);
  apply();
}

followTheme();
document.querySelector("main").replaceChildren(...(await page(new URLSearchParams(location.search).get("dag_id") ?? "")));
