// A text area over a copy of its text, which draws the line numbers, blocks and faults.
// It is a real text area so that input methods, undo and screen readers work as usual.

import { el, fill, withLanguage } from "./dom.js";

const BLOCK = /(\{\{.*?\}\}|\{%.*?%\}|<\/?message\b[^<>]*>)/;

export function codeEditor(label, text, onInput) {
  const backdrop = el("div.backdrop", { "aria-hidden": "true" });
  const area = el("textarea", { value: text, spellcheck: false, rows: 1, "aria-label": label });
  const sheet = el("div.code", {}, backdrop, area);
  const list = el("ul.problems", { "aria-live": "polite" });
  let faulty = new Set();

  function draw() {
    const lines = area.value.split("\n").map((line, index) => {
      const pieces = line.split(BLOCK).map((piece, at) => {
        return at % 2 ? el(piece[0] === "<" ? "span.tag" : "span.block", {}, piece) : piece;
      });
      return el(faulty.has(index + 1) ? "div.line.faulty" : "div.line", {}, pieces);
    });
    fill(backdrop, lines);
    withLanguage(sheet, area.value);
  }

  function goTo(line) {
    const offset = area.value.split("\n", line - 1).join("\n").length + (line > 1);
    area.focus();
    area.setSelectionRange(offset, offset);
  }

  /** Each problem has a `message`, and a `line` of this text or else a `place` elsewhere. */
  function showProblems(problems) {
    faulty = new Set(problems.map((problem) => problem.line));
    area.setAttribute("aria-invalid", problems.length > 0);
    const items = problems.map(({ line, place, message }) => {
      const jump = { type: "button", onclick: () => goTo(line) };
      const where = line ? el("button.link", jump, `Line ${line}`) : place && el("b", {}, place);
      return el("li", {}, where, el("span", {}, message));
    });
    fill(list, items);
    draw();
  }

  area.oninput = () => {
    draw();
    onInput(area.value);
  };
  draw();
  return { node: el("div", {}, sheet, list), showProblems };
}
