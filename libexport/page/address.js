// All that a user has chosen is one object, the state, which lives in the address's fragment. A
// link, a reload and the Back button therefore work alike. The fragment never reaches a server.

// Each field gives its `initial` value, and converts it from and to the values of its parameter.
const textField = (initial = "") => ({ initial, read: ([text]) => text, write: (text) => [text] });
const listField = { initial: [], read: (texts) => texts, write: (texts) => texts };
const flagField = { initial: false, read: ([text]) => text === "1", write: () => ["1"] };
const rangeField = {
  initial: null,
  read([text]) {
    const [from, to] = text.split("-").map((seconds) => Math.round(seconds * SECOND));
    return from >= 0 && from < to && to < Date.UTC(2500) ? { from, to } : null;
  },
  write: ({ from, to }) => [`${from / SECOND}-${to / SECOND}`],
};

const FIELDS = {
  event: textField(),
  range: rangeField, // null is the source's default
  live: flagField, // the range keeps its length, and ends now
  filters: listField, // of "KEY:VALUE", without escapes
  by: textField(),
  frames: textField("all"),
  baseline: rangeField,
  baselineFilters: listField,
  alone: flagField, // a file's old side is left out
  absolute: { ...flagField, initial: null, write: (on) => [on ? "1" : "0"] }, // null is the report's own choice
  swapped: flagField, // the graph has the baseline's widths
  leaves: flagField,
  zoom: {
    initial: null,
    read: ([text]) => ({ address: text.split("~")[0], label: text.slice(text.indexOf("~") + 1) }),
    write: ({ address, label }) => [`${address}~${label.slice(0, 200)}`],
  },
  search: textField(),
  sort: textField(), // a column's key, with "-" before it for the reverse order
  chosen: {
    initial: null,
    read: ([name, image = "", label = name]) => ({ name, image, label }),
    write: ({ name, image, label }) => (label === name ? [name, image] : [name, image, label]),
  },
};

function parseState(fragment) {
  const parameters = new URLSearchParams(fragment.slice(1));
  const value = (name, field) => (parameters.has(name) ? field.read(parameters.getAll(name)) : field.initial);
  return Object.fromEntries(Object.entries(FIELDS).map(([name, field]) => [name, value(name, field)]));
}

function formatState(state) {
  const parameters = new URLSearchParams();
  for (const [name, { initial, write }] of Object.entries(FIELDS)) {
    if (state[name] !== initial) for (const text of write(state[name])) parameters.append(name, text);
  }
  return `#${parameters}`.replaceAll("%3A", ":").replaceAll("%2F", "/").replaceAll("%7E", "~");
}

class Address {
  constructor(onChange) {
    addEventListener("popstate", () => {
      clearTimeout(this.timer);
      this.pending = this.action = null;
      onChange(parseState(location.hash));
    });
  }

  // Adds a step to the history. Steps of one `action` in a row, such as the letters of a search,
  // are one step.
  push(state, action) {
    if (action && action === this.action) return this.replace(state);
    this.flush();
    if (formatState(state) === (location.hash || "#")) return;
    history.pushState(null, "", formatState(state));
    this.action = action;
  }

  // Browsers refuse changes that come as fast as a key repeats, so this one waits for a pause.
  replace(state) {
    clearTimeout(this.timer);
    this.pending = state;
    this.timer = setTimeout(() => this.flush(), 100);
  }

  flush() {
    if (this.pending) history.replaceState(null, "", formatState(this.pending));
    this.pending = null;
  }
}
