// What the parts of the page share. Names reach the page only as textContent or on a canvas.

const byId = (id) => document.getElementById(id);
const clamp = (value, least, most) => Math.max(least, Math.min(most, value));
const wholeNumbers = new Intl.NumberFormat("en");
const formatCount = (count) => wholeNumbers.format(count);
const formatShare = (part) => `${(100 * part).toFixed(2)}%`;
const formatChange = (change) => (change > 0 ? "+" : "") + formatShare(change);

// Local time, as --since reads it.
function formatTime(time, withDate) {
  const local = new Date(time - new Date(time).getTimezoneOffset() * 60000).toISOString();
  return local.slice(withDate ? 0 : 11, 19).replace("T", " ");
}

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function withSwatch(target, colour) {
  target.classList.add("swatch");
  target.style.setProperty("--swatch", `var(--${colour})`);
  return target;
}

// Clears a canvas, sized for the screen's density, and gives the style sheet's colours with it.
function beginDrawing(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "12px system-ui, sans-serif";
  pen.textBaseline = "middle";
  const style = getComputedStyle(canvas);
  const known = {};
  const colour = (name) => (known[name] ??= style.getPropertyValue(`--${name}`).trim());
  return { pen, width, height, colour };
}

// `actions` maps a key to a function. Keys with Ctrl, Alt or Meta stay the browser's.
function onKeys(target, actions) {
  target.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.altKey || event.metaKey || !Object.hasOwn(actions, event.key)) return;
    if (event.target !== target && event.target.matches("input")) return;
    event.preventDefault();
    event.stopPropagation();
    actions[event.key](event);
  });
}
