// What the parts of the page share. Names reach the page only as text nodes or on a canvas.

const byId = (id) => document.getElementById(id);

// `content` is strings and nodes.
function element(tag, className, ...content) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...content);
  return made;
}

function button(text, action, className = "") {
  return Object.assign(element("button", className, text), { type: "button", onclick: action });
}

function withSwatch(target, colour) {
  target.classList.add("swatch");
  target.style.setProperty("--swatch", `var(--${colour})`);
  return target;
}

// Replaces an element's children. If one had the focus, it passes to the one with the same key.
function refill(parent, children) {
  const key = parent.contains(document.activeElement) ? document.activeElement.dataset.key : undefined;
  parent.replaceChildren(...children);
  if (key === undefined) return;
  const heir = [...parent.querySelectorAll("[data-key]")].find((child) => child.dataset.key === key);
  heir?.focus({ preventScroll: true });
}

function withKey(target, key) {
  target.dataset.key = key;
  return target;
}

// `choices` are pairs of a value and its text. An open list would close if it were filled again.
function fillSelect(select, choices, value) {
  const content = JSON.stringify(choices);
  if (select.dataset.content !== content) {
    select.replaceChildren(...choices.map(([value, text]) => new Option(text, value)));
    select.dataset.content = content;
  }
  select.value = value;
}

// Clears a canvas, sized for the screen's density, and gives the style sheet's colours with it.
function beginDrawing(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  const style = getComputedStyle(canvas);
  const pixels = { width: Math.round(width * devicePixelRatio), height: Math.round(height * devicePixelRatio) };
  if (canvas.width !== pixels.width || canvas.height !== pixels.height) Object.assign(canvas, pixels);
  const pen = canvas.getContext("2d");
  pen.reset();
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = `12px ${style.fontFamily}`;
  pen.textRendering = "optimizeSpeed"; // or some fonts make the x of 0x10 a multiplication sign
  pen.textBaseline = "middle";
  const known = {};
  const colour = (name) => (known[name] ??= style.getPropertyValue(`--${name}`).trim());
  return { pen, width, height, colour };
}

// `actions` maps a key to a function. Keys with Ctrl, Alt or Meta stay the browser's.
function onKeys(target, actions) {
  target.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.altKey || event.metaKey || !Object.hasOwn(actions, event.key)) return;
    if (event.target !== target && event.target.matches("input, select") && event.key !== "Escape") return;
    event.preventDefault();
    event.stopPropagation();
    actions[event.key](event);
  });
}

// Shows lines beside a point of the window, on whichever side has room.
function showTip({ clientX: x, clientY: y }, lines) {
  const tip = byId("tip");
  tip.replaceChildren(...lines);
  tip.hidden = false;
  const { offsetWidth: width, offsetHeight: height } = tip;
  const room = document.documentElement.clientWidth;
  const left = Math.max(4, x + 14 + width < room ? x + 14 : x - 14 - width);
  const top = Math.max(4, y + 18 + height < innerHeight ? y + 18 : y - 10 - height);
  tip.style.transform = `translate(${left}px, ${top}px)`;
}

function hideTip() {
  byId("tip").hidden = true;
}

let toastTimer;
function toast(text, lasts = 2 * SECOND) {
  byId("toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (byId("toast").textContent = ""), lasts);
}

// navigator.clipboard is missing on plain HTTP, which is how a server on another host is reached.
function copyText(text, what) {
  const fill = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", fill);
  toast(document.execCommand("copy") ? `Copied the ${what}.` : "The browser refused to copy.");
  document.removeEventListener("copy", fill);
}

// Shows why a part of the page is empty. `remedies` are pairs of a button's text and its action.
function showMessage(target, text, remedies = []) {
  target.hidden = !text;
  const buttons = remedies.map(([text, action]) => withKey(button(text, action), text));
  refill(target, text ? [element("span", "", text), ...buttons] : []);
}

// A message may begin with a command or a path, which keeps its case.
const asSentence = (text) => text.replace(/^(?!op)[a-z](?=[a-z]* )/, (first) => first.toUpperCase()) + (/[.?]$/.test(text) ? "" : ".");

// A task lets only the latest of its runs deliver, and aborts the one before. Its element is marked
// as busy meanwhile.
class Task {
  constructor(target) {
    this.target = target;
  }

  // Does nothing if `key` is that of the last run. `deliver` gets a result or an error.
  async run(key, work, deliver) {
    if (key === this.key) return;
    this.cancel();
    this.key = key;
    const { signal } = (this.controller = new AbortController());
    this.target.setAttribute("aria-busy", true);
    const outcome = await work(signal).then((result) => [result], (error) => [null, error]);
    if (signal.aborted) return;
    this.target.removeAttribute("aria-busy");
    deliver(...outcome);
  }

  get isBusy() {
    return this.target.hasAttribute("aria-busy");
  }

  // The next run does its work, whatever its key.
  cancel() {
    this.controller?.abort();
    this.key = undefined;
    this.target.removeAttribute("aria-busy");
  }
}
