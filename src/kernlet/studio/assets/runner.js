// The controls that start and stop runs, on one model or on two side by side.

import { button, el, fill, notice, select } from "./dom.js";
import { startRun } from "./run.js";

/** With several models, the first choice leaves it to the prompt's settings. */
export function modelPicker(models, label = "Model") {
  const choices = models.map((model) => [model, model]);
  const usual = models.length > 1 ? [["", "Default model"]] : [];
  return select([...usual, ...choices], { "aria-label": label, hidden: !models.length });
}

/** One button that is Stop while there are runs, so that it keeps the keyboard's focus. */
export function runButton(label, start) {
  let runs = [];
  const node = button(
    label,
    () => (runs.length ? runs.forEach((run) => run.stop()) : go()),
    "primary",
  );

  async function go() {
    if (runs.length) return;
    runs = start();
    node.textContent = "Stop";
    await Promise.all(runs.map((run) => run.finished));
    runs = [];
    node.textContent = label;
  }
  node.title = "Ctrl+Enter";
  return { node, go };
}

/** `describe` gives the body of a run, and may throw to say why there is none. */
export function runner(models, describe) {
  const output = el("div.runs", {}, el("p.hint", {}, "Nothing has run yet."));
  const first = modelPicker(models);
  const pairs = models.map((model) => [model, `Beside ${model}`]);
  const second = select([["", "No comparison"], ...pairs], {
    "aria-label": "Compare with",
    hidden: models.length < 2,
  });
  const run = runButton("Run", () => {
    let body;
    try {
      body = describe();
    } catch (error) {
      fill(output, notice(error.message));
      return [];
    }
    const chosen = second.value ? [first.value, second.value] : [first.value];
    const runs = chosen.map((model) =>
      startRun({ ...body, model: model || null }, second.value && (model || "Default model")),
    );
    fill(
      output,
      runs.map(({ node }) => node),
    );
    return runs;
  });
  const controls = el("div.row.controls", {}, first, second, run.node);
  return { controls, output, go: run.go, model: first };
}
