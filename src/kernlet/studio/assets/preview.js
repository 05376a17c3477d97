// The messages that a prompt would send.

import { el, fill, notice, withLanguage } from "./dom.js";

const KINDS = {
  value: "An inserted value",
  missing: "A value that is not given yet",
  call: "A function's result goes here in a run",
  image: "An image",
};

function message({ role, pieces }) {
  const spans = pieces.map(({ kind, text }) =>
    kind === "authored" ? text : el(`mark.${kind}`, { title: KINDS[kind] }, text),
  );
  const body = el("div.text", {}, spans);
  return el("article.message", {}, el("h4", {}, role), withLanguage(body, body.textContent));
}

export function previewPane() {
  const node = el("div.preview");

  /** With no request, the last one stays, dimmed, so that the page does not jump while typing. */
  function show(request) {
    node.classList.toggle("stale", !request);
    if (!request) {
      if (!node.children.length)
        fill(node, el("p.hint", {}, "Mend the problems to see a preview."));
      return;
    }
    const { messages, functions, tokens, warnings } = request;
    const offered = functions.length && ` · Functions on offer: ${functions.join(", ")}`;
    const summary = el("p.hint", {}, `About ${tokens.toLocaleString()} tokens`, offered);
    const notices = warnings.map((text) => notice(text, "warning"));
    fill(node, notices, messages.map(message), summary);
  }

  return { node, show };
}
