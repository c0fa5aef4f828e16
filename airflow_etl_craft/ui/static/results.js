// Reads a DAG's load results from Airflow's REST API, with the signed-in user's cookie.

export const RECENT_RUNS = 20;
export const MOST_RESULTS = 500;
const PAGE = 100;

async function get(...parts) {
  const query = new URLSearchParams(parts.pop());
  const response = await fetch(`../api/v2/dags/${parts.map(encodeURIComponent).join("/")}?${query}`);
  if (!response.ok) throw Object.assign(new Error(response.statusText), { status: response.status });
  return response.json();
}

// Every load pushes each count under its own key, so this one finds the loads among the DAG's tasks.
async function findLoads(dagId, since) {
  const found = [];
  while (found.length < MOST_RESULTS) {
    const query = { xcom_key: "inserted_rows", run_after_gte: since, order_by: "-timestamp", limit: PAGE, offset: found.length };
    const page = await get(dagId, "dagRuns", "~", "taskInstances", "~", "xcomEntries", query);
    found.push(...page.xcom_entries);
    if (!page.xcom_entries.length || found.length >= page.total_entries) return { found, total: page.total_entries };
  }
  return { found, total: Infinity };
}

async function readResult(dagId, { run_id, task_id, map_index, timestamp }) {
  try {
    const path = [dagId, "dagRuns", run_id, "taskInstances", task_id, "xcomEntries", "return_value"];
    const { value } = await get(...path, { map_index, stringify: false });
    if (typeof value?.action !== "string" || typeof value?.table !== "string") return null;
    return { ...value, runId: run_id, timestamp, task: map_index < 0 ? task_id : `${task_id} [${map_index}]` };
  } catch (error) {
    if (error.status === 404) return null; // cleared since it was listed
    throw error;
  }
}

/** Returns the recent runs, oldest first, and their loads. */
export async function readLoads(dagId) {
  const runs = (await get(dagId, "dagRuns", { order_by: "-run_after", limit: RECENT_RUNS })).dag_runs.reverse();
  if (!runs.length) return { runs, loads: [], complete: true };
  const { found, total } = await findLoads(dagId, runs[0].run_after);
  const results = await Promise.all(found.map((entry) => readResult(dagId, entry)));
  const shown = new Set(runs.map((run) => run.dag_run_id));
  const loads = results.filter((load) => load && shown.has(load.runId));
  return { runs, loads: loads.sort((a, b) => a.timestamp.localeCompare(b.timestamp)), complete: found.length >= total };
}
