// Keeps unsaved edits and trial values in the browser, so that they outlive the tab.

export class Store {
  #prefix;
  #unstored = new Set();

  constructor(folderId) {
    this.#prefix = `kernlet.${folderId}.`;
    addEventListener("beforeunload", (event) => {
      if (this.#unstored.size) event.preventDefault();
    });
  }

  get(kind, name = "") {
    return JSON.parse(localStorage.getItem(`${this.#prefix}${kind}.${name}`));
  }

  /** `null` removes it. If the browser's storage is full, closing the tab asks first. */
  set(kind, name, value) {
    const key = `${this.#prefix}${kind}.${name}`;
    try {
      if (value === null) localStorage.removeItem(key);
      else localStorage.setItem(key, JSON.stringify(value));
      this.#unstored.delete(key);
    } catch {
      this.#unstored.add(key);
    }
  }

  names(kind) {
    const start = `${this.#prefix}${kind}.`;
    const keys = new Set([...Object.keys(localStorage), ...this.#unstored]);
    return [...keys].filter((key) => key.startsWith(start)).map((key) => key.slice(start.length));
  }

  /** Calls `changed(name, value)` when another tab sets one. */
  watch(kind, changed) {
    const start = `${this.#prefix}${kind}.`;
    addEventListener("storage", ({ key, newValue }) => {
      if (key?.startsWith(start)) changed(key.slice(start.length), JSON.parse(newValue));
    });
  }
}
