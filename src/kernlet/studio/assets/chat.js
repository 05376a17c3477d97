// A conversation in which the model may call every function that is loaded.

import { button, el, fill, isComposing, labelled, withLanguage } from "./dom.js";
import { startRun } from "./run.js";
import { modelPicker, runButton } from "./runner.js";

export function chatView({ overview }) {
  const model = modelPicker(overview.models);
  const functions = el("input", { type: "checkbox", checked: true });
  const system = el("textarea", { rows: 1, placeholder: "How the model should behave" });
  const input = el("textarea", {
    rows: 1,
    placeholder: "Write a message",
    "aria-label": "Message",
  });
  const turns = el("div.stack");
  const body = el(
    "div.body",
    {},
    el("div.column.stack", {}, labelled("Instructions", system), turns),
  );
  let chat;
  let current = null;

  function restart() {
    current?.stop();
    chat = { id: crypto.getRandomValues(new Uint32Array(4)).join("-"), first: true };
    fill(
      turns,
      el("p.empty", {}, "The model can call the functions and saved prompts on the left."),
    );
  }

  const send = runButton("Send", () => {
    const text = input.value;
    if (!text.trim()) return [];
    const own = chat;
    const turn = { ...chat, text, system: system.value, functions: functions.checked };
    current = startRun({ chat: turn, model: model.value || null });
    current.finished.then((begun) => {
      if (begun) own.first = false;
      else input.value ||= text;
    });
    turns.querySelector(".empty")?.remove();
    turns.append(withLanguage(el("p.text.said", {}, text), text), current.node);
    input.value = "";
    body.scrollTop = body.scrollHeight;
    return [current];
  });

  input.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || isComposing(event)) return;
    event.preventDefault();
    send.go();
  };
  // It follows the answer, unless the reader has scrolled back.
  let height = 0;
  new ResizeObserver(() => {
    if (height - body.scrollTop - body.clientHeight < 40) body.scrollTop = body.scrollHeight;
    height = body.scrollHeight;
  }).observe(turns);

  restart();
  const header = el(
    "header",
    {},
    el("div.heading", {}, el("h2", {}, "Chat")),
    el("label.check", {}, functions, "Offer functions"),
    model,
    button("New chat", restart),
  );
  const composer = el("footer", {}, el("div.column.row", {}, input, send.node));
  const node = el("section.pane.wide", { "aria-label": "Chat" }, header, body, composer);
  return { nodes: [node], open: () => input.focus(), run: send.go };
}
