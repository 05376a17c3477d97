// A form made from a JSON Schema. Values go as text, and the kernel's binder converts them.

import { el, fill, select } from "./dom.js";

function resolved(schema, root) {
  const target = schema.$ref ? root.$defs?.[schema.$ref.split("/").pop()] : null;
  const options = (schema.anyOf ?? []).filter((option) => option.type !== "null");
  return { ...target, ...(options.length === 1 && resolved(options[0], root)), ...schema };
}

const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value));

function control(schema, properties) {
  const choices = schema.enum ?? (schema.type === "boolean" ? [true, false] : null);
  const fallback = schema.default === undefined ? "" : asText(schema.default);
  if (choices) {
    const pairs = choices.map((choice) => [asText(choice), asText(choice)]);
    return select([["", fallback && `${fallback} (default)`], ...pairs], properties);
  }
  if (schema.type === "integer" || schema.type === "number") {
    return el("input", { inputMode: "decimal", placeholder: fallback, ...properties });
  }
  const keys = Object.keys(schema.properties ?? {}).map((key) => `"${key}": …`);
  const example = { array: "[…]", object: `{${keys.join(", ") || "…"}}` }[schema.type];
  return el("textarea", { rows: 1, placeholder: fallback || example, ...properties });
}

/** `kept` holds what was typed, as {name: {text, json}}, also for names that come and go. */
export function valuesForm(kept, changed) {
  const node = el("div.values");
  const entries = new Map(Object.entries(kept));
  let shown = null;
  let names = [];

  function row(name, schema, required, offerJson) {
    if (!entries.has(name)) entries.set(name, { text: "", json: false });
    const entry = entries.get(name);
    const edit = (key, property) => (event) => {
      entry[key] = event.target[property];
      changed(Object.fromEntries(entries));
    };
    const input = control(schema, {
      value: entry.text,
      oninput: edit("text", "value"),
      "aria-label": name,
      "aria-required": required,
    });
    const toggle = el("input", {
      type: "checkbox",
      checked: entry.json,
      oninput: edit("json", "checked"),
      "aria-label": `Read ${name} as JSON`,
    });
    const kind = [schema.type !== "string" && schema.type, !required && "optional"];
    const head = el(
      "div.value-head",
      {},
      el("code", {}, name),
      el("span.hint", {}, [...kind, schema.description].filter(Boolean).join(" · ")),
      (offerJson || entry.json) && el("label.check", {}, toggle, "JSON"),
    );
    return el("div.field", {}, head, input);
  }

  /**
   * `offerJson` lets text variables take lists and objects, for languages that have loops.
   * Returns whether the form has changed.
   */
  function setSchema(schema, offerJson = false) {
    const key = JSON.stringify([schema, offerJson]);
    if (key === shown) return false;
    shown = key;
    names = Object.keys(schema.properties);
    const rows = names.map((name) => {
      const own = resolved(schema.properties[name], schema);
      const json = own.type ? offerJson && own.type === "string" : !own.enum;
      return row(name, own, schema.required?.includes(name) ?? false, json);
    });
    fill(node, rows.length ? rows : el("p.hint", {}, "It takes no values."));
    return true;
  }

  /** The values that were given. It throws if one that should be JSON is not. */
  function read() {
    const given = names.filter((name) => entries.get(name).text !== "");
    return Object.fromEntries(
      given.map((name) => {
        const { text, json } = entries.get(name);
        try {
          return [name, json ? JSON.parse(text) : text];
        } catch {
          throw new Error(`The value of ${name} is not valid JSON.`);
        }
      }),
    );
  }

  return { node, setSchema, read };
}
