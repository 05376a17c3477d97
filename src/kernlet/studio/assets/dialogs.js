// The dialogs that create a prompt, and that settle a conflict with the disk.

import { call } from "./api.js";
import { button, el, fill, labelled, notice, select } from "./dom.js";

/** `act` runs on submitting. The promise gives its result, or null if the dialog is dismissed. */
function ask(title, content, label, act, others = () => []) {
  return new Promise((resolve) => {
    const problem = el("div");
    const finish = (result) => {
      resolve(result);
      dialog.close();
    };
    const onsubmit = async (event) => {
      event.preventDefault();
      try {
        finish(await act());
      } catch (error) {
        fill(problem, notice(error.message));
      }
    };
    const actions = [
      ...others(finish),
      button("Cancel", () => finish(null)),
      el("button.primary", {}, label),
    ];
    const form = el(
      "form.stack",
      { onsubmit },
      el("h2", {}, title),
      content,
      problem,
      el("div.row.end", {}, actions),
    );
    const dialog = el("dialog", { "aria-label": title }, form);
    dialog.onclose = () => {
      dialog.remove();
      resolve(null);
    };
    document.body.append(dialog);
    dialog.showModal();
  });
}

export function confirmDiscard() {
  const text = el("p", {}, "The prompt will be as it is on disk. This cannot be undone.");
  return ask("Discard your edits?", text, "Discard", () => true);
}

/** Gives the new prompt's path. */
export function newPrompt({ name: folderName, plugins }) {
  const folders = new Set([...plugins.flatMap(({ folder }) => folder ?? []), "."]);
  const known = [...folders].map((folder) => [folder, folder === "." ? folderName : folder]);
  const name = el("input", { required: true, autofocus: true, spellcheck: false });
  const fresh = el("input", { spellcheck: false });
  const freshField = labelled("Name of the new plugin", fresh);
  const oninput = () => (freshField.hidden = !(fresh.required = plugin.value === ""));
  const plugin = select([...known, ["", "A new plugin…"]], { oninput });
  const kind = select([
    ["yaml", "One YAML file"],
    ["folder", "A folder with skprompt.txt"],
  ]);
  oninput();
  const content = [
    labelled("Name", name),
    labelled("Plugin", plugin),
    freshField,
    labelled("Format", kind),
  ];
  return ask("New prompt", content, "Create", async () => {
    const body = { name: name.value, plugin: plugin.value || fresh.value, kind: kind.value };
    return (await call("create", body)).path;
  });
}

function version(title, files, others) {
  const parts = Object.keys(files).filter((part) => files[part] !== others?.[part]);
  const lines = parts.flatMap((part) => {
    const shared = new Set(others?.[part]?.split("\n"));
    return files[part]
      .split("\n")
      .map((line) => el(shared.has(line) ? "div" : "div.differs", {}, line || " "));
  });
  return el("div.field", {}, el("span.label", {}, title), el("pre", { tabIndex: 0 }, lines));
}

/** Gives {copy: path} or {discard: true}. `theirs` is null if the prompt is gone or unreadable. */
export function settleConflict(draft, mine, theirs) {
  const [, plugin = ".", stem] = draft.path.match(/^(?:(.*)\/)?(.*?)(?:\.ya?ml)?$/i);
  const words = stem.match(/[\p{L}\p{N}-]+/gu) ?? [];
  const name = el("input", { value: [...words, "mine"].join("_"), required: true, autofocus: true });
  const content = [
    el("p", {}, "Nothing was overwritten, and your edits are still here."),
    el(
      "div.versions",
      {},
      theirs && version("On disk", theirs, mine),
      version("Yours", mine, theirs),
    ),
    labelled("Name of the copy", name),
  ];
  const copy = async () => ({
    copy: (await call("create", { plugin, name: name.value, draft })).path,
  });
  const title = theirs ? "This prompt has changed on disk" : "This prompt is no longer on disk";
  return ask(title, content, "Save mine as a copy", copy, (finish) => [
    button("Discard mine", () => finish({ discard: true }), "danger"),
  ]);
}
