// The flame graph, with its root at the top. Only boxes that can be seen are laid out, so its cost
// follows the screen and not the profile. It never scrolls by itself: the wheel stays the page's.

const ROW = 18;
const NARROWEST = 0.5;
const READABLE = 48;
const SLIVER = 8; // a level with fewer pixels is not worth pushing the tables down for
const FEWEST_ROWS = 20;
const MOST_ROWS = 400; // a taller canvas may not be drawn
const NEAR_ANCESTORS = 2;
// Of "TYPE package.Class.method(PARAMETERS)", a narrow box keeps neither the type nor the parameters.
const JAVA_METHOD = /^\S+ ((?:[\w$]+\.)+[\w$<>]+)\([^()]*\)$/;
// Of "name file.js:LINE:COLUMN", it keeps the name.
const WITH_PLACE = /^(.+?) \S+:\d+(?::\d+)?$/;

// A scope ends in "::", or in a dot or slash that no file's or clone's ending follows.
const SCOPE_END = /::|[./\\](?=[A-Za-z_$<(])(?!(?:so|py|js|rb|php|cold|isra|part|constprop)\b)/g;

function withoutTemplateArguments(name) {
  let depth = 0;
  const kept = name.replace(/[<>]|[^<>]+/g, (part) => {
    if (part === "<") return depth++ ? "" : "<…";
    return (part === ">" ? --depth : depth) ? "" : part;
  });
  return depth || /^<|\.</.test(name) ? name : kept; // operator<, Rust's <T as U> and Java's <init>
}

// Shortens a name from its start, because the end tells names apart: by whole scopes while there
// are any, and then from the middle of what is left.
function fitName(pen, name, room) {
  const size = (text) => pen.measureText(text).width;
  if (size(name) <= room) return name;
  const whole = withoutTemplateArguments(name.replace(JAVA_METHOD, "$1").replace(WITH_PLACE, "$1"));
  if (size(whole) <= room) return whole;
  let last = whole;
  for (const { index, 0: separator } of whole.split(/(?<=\w ?)\(/)[0].matchAll(SCOPE_END)) {
    last = whole.slice(index + separator.length);
    if (size(`…${last}`) <= room) return `…${last}`;
  }
  let text = last;
  for (let kept = last.length; size(text) > room; ) {
    kept = Math.min(kept - 1, Math.floor((kept * room) / size(text)));
    if (kept < 4) return "";
    const head = Math.floor(kept * 0.4);
    text = `${last.slice(0, head)}…${last.slice(head - kept)}`;
  }
  return text;
}

class Flame {
  constructor(page) {
    this.page = page;
    this.canvas = byId("flame");
    this.rows = []; // of places {box, x, width}, from left to right
    this.cursor = null;
    this.expanded = false;

    this.canvas.addEventListener("pointermove", (event) => this.hover(event));
    this.canvas.addEventListener("pointerleave", () => {
      hideTip();
      this.describe(this.cursor);
    });
    this.canvas.addEventListener("click", (event) => {
      const place = this.placeAt(event);
      if (place) this.zoomTo(place.box);
    });
    onKeys(this.canvas, {
      ArrowUp: () => this.moveTo(this.cursor?.parent),
      ArrowDown: () => this.moveDown(),
      ArrowLeft: () => this.moveSideways(-1),
      ArrowRight: () => this.moveSideways(1),
      Enter: () => this.cursor && this.zoomTo(this.cursor),
    });
    byId("reset-zoom").onclick = () => page.set({ zoom: null });
    byId("from-roots").onclick = () => page.turn(false);
    byId("from-leaves").onclick = () => page.turn(true);
    byId("levels").onclick = () => {
      this.expanded = !this.expanded;
      this.render();
    };
  }

  focus() {
    this.canvas.focus({ preventScroll: true });
  }

  weight(box) {
    return this.page.drawn === this.page.now ? box.now : box.before;
  }

  // The far ancestors of the zoomed box fold into one row, which leaves the room to its callees.
  ancestorRows(width) {
    const { tree, zoomed } = this.page;
    const places = [tree.root, ...tree.path(zoomed)].map((box) => ({ box, x: 0, width }));
    const folded = places.length - NEAR_ANCESTORS - 2;
    if (folded > 1) places.splice(1, folded, { ...places[folded], folded });
    return places.map((place) => [place]);
  }

  layOut() {
    const { tree, zoomed } = this.page;
    const full = this.canvas.clientWidth;
    const limit = this.expanded ? MOST_ROWS : Math.max(FEWEST_ROWS, Math.floor((0.6 * innerHeight) / ROW));
    const scale = share(full, this.weight(zoomed));
    this.rows = this.ancestorRows(full);
    let row;
    while (true) {
      row = [];
      for (let { box: parent, x } of this.rows.at(-1)) {
        for (const box of tree.children(parent)) {
          const width = this.weight(box) * scale;
          if (width >= NARROWEST) row.push({ box, x, width });
          x += width;
        }
      }
      const isSliver = !this.expanded && this.rows.length >= FEWEST_ROWS && sum(row.map(({ width }) => width)) < SLIVER;
      if (!row.length || isSliver || this.rows.length === limit) break;
      this.rows.push(row);
    }
    // A zoom never shrinks the graph, so that the tables below stay where they are.
    this.tallest = Math.min(limit, Math.max(this.rows.length, zoomed.parent ? (this.tallest ?? 0) : 0));
    this.canvas.style.height = `${this.tallest * ROW}px`;
    const deeper = formatShare(share(sum(row.map(({ width }) => width)), full));
    const fewer = row.length ? "Zoom in to see deeper levels, or show fewer" : "Show fewer levels";
    byId("levels").hidden = !row.length && !this.expanded;
    byId("levels").textContent = this.expanded ? fewer : `Show all levels: ${deeper} of the width goes deeper`;
  }

  fill({ pen, colour }, box, area) {
    const { found, now, before, comparison, profile } = this.page;
    if (found?.frames[box.frame]) {
      pen.fillStyle = colour("match");
    } else if (before) {
      const change = comparison.change(box.now, box.before);
      pen.fillStyle = colour("same");
      pen.fillRect(...area);
      pen.fillStyle = colour(change > 0 ? "more" : "less");
      pen.globalAlpha *= share(Math.abs(change), change > 0 ? comparison.value(now, box.now) : comparison.value(before, box.before));
    } else {
      const { kind, name } = profile.frames[box.frame];
      pen.fillStyle = colour(kind);
      pen.globalAlpha *= 1 - 0.07 * (name.length % 4); // tells neighbours apart
    }
    pen.fillRect(...area);
  }

  paint() {
    const drawing = beginDrawing(this.canvas);
    const { pen, colour } = drawing;
    const { profile, zoomed, chosen } = this.page;
    this.rows.forEach((row, level) => {
      const y = level * ROW;
      for (const { box, x, width, folded } of row) {
        const area = [x, y, width > 3 ? width - 1 : width, ROW - 1];
        pen.globalAlpha = box.depth < zoomed.depth ? 0.45 : 1;
        pen.fillStyle = colour("panel");
        if (folded) pen.fillRect(...area);
        else this.fill(drawing, box, area);
        pen.globalAlpha = 1;
        pen.fillStyle = pen.strokeStyle = colour(folded ? "faint" : "text");
        const label = folded ? `… ${folded} more levels` : profile.frames[box.frame].label;
        if (width > 32) pen.fillText(fitName(pen, label, width - 8), x + 4, y + ROW / 2);
        if (box.parent && !folded && (box === this.cursor || box.frame === chosen)) {
          pen.lineWidth = box === this.cursor ? 2 : 1;
          pen.strokeRect(x + 0.5, y + 0.5, Math.max(area[2] - 1, 0), ROW - 2);
        }
      }
    });
  }

  placeAt({ offsetX, offsetY }) {
    return this.rows[Math.floor(offsetY / ROW)]?.find(({ x, width }) => offsetX >= x && offsetX < x + width);
  }

  // Gives where a box is drawn, with its `level` and the `row` of that, or undefined.
  placeOf(box) {
    for (const [level, row] of this.rows.entries()) {
      const place = row.find((place) => place.box === box && !place.folded);
      if (place) return { ...place, level, row };
    }
  }

  hover(event) {
    const place = this.placeAt(event);
    this.describe(place?.box ?? this.cursor);
    if (!place || event.pointerType === "touch") return hideTip();
    const { label, image } = this.page.profile.frames[place.box.frame];
    const values = this.page.comparison.describe(place.box.now, place.box.before);
    showTip(event, [element("b", "", label.slice(0, 600)), element("div", "faint", image), values]);
  }

  describe(box) {
    if (!box) return byId("detail").replaceChildren();
    const { label, image } = this.page.profile.frames[box.frame];
    const name = `${label}${image && image !== label ? ` in ${image}` : ""}`;
    byId("detail").textContent = `${this.page.comparison.describe(box.now, box.before)} · ${name}`;
  }

  // Scrolls the page as little as will show the rows from `first` to `last`, or at least the first.
  scrollTo(first, last) {
    const { top } = this.canvas.getBoundingClientRect();
    const margin = 3 * ROW;
    scrollBy(0, Math.min(Math.max(0, top + last * ROW + margin - innerHeight), top + first * ROW - margin));
  }

  zoomTo(box) {
    hideTip();
    this.cursor = box;
    this.page.set({ zoom: this.page.zoomFor(box), chosen: this.page.choiceFor(box.frame) });
    const { level } = this.placeOf(box);
    this.scrollTo(level, Math.min(level + 8, this.rows.length));
  }

  // Moves the cursor, and zooms out if it has left the graph at the top.
  moveTo(box, zoomed = this.placeOf(box) ? this.page.zoomed : box) {
    if (!box) return;
    this.cursor = box;
    const zoom = zoomed === this.page.zoomed ? {} : { zoom: this.page.zoomFor(zoomed) };
    this.page.set({ ...zoom, chosen: this.page.choiceFor(box.frame) }, "cursor");
    const level = this.placeOf(box)?.level ?? 0;
    this.scrollTo(level, level);
  }

  // Moves the cursor to a box, and zooms just so far that its name can be read.
  reveal(box) {
    const { tree, zoomed } = this.page;
    if (this.placeOf(box)?.width >= READABLE) return this.moveTo(box, zoomed);
    const isReadable = (above) =>
      box.depth - above.depth < 12 && share(this.weight(box), this.weight(above)) * this.canvas.clientWidth >= READABLE;
    this.moveTo(box, [tree.root, ...tree.path(box)].find(isReadable) ?? box);
  }

  moveDown() {
    if (!this.cursor) return;
    const children = this.page.tree.children(this.cursor).filter((box) => this.weight(box));
    if (!children.length) return;
    const { tree, zoomed } = this.page;
    const next = this.cursor.depth < zoomed.depth ? tree.path(zoomed)[this.cursor.depth] : null;
    const box = next ?? children.reduce((a, b) => (this.weight(b) > this.weight(a) ? b : a));
    if (this.placeOf(box)) this.moveTo(box);
    else this.reveal(box);
  }

  moveSideways(step) {
    const row = this.placeOf(this.cursor)?.row ?? [];
    this.moveTo(row[row.findIndex(({ box }) => box === this.cursor) + step]?.box);
  }

  legend() {
    const { before, found, state, profile } = this.page;
    const kinds = [["program", "program or group"], ...KIND_TITLES].filter(([kind]) =>
      profile.info.images.some(([, other]) => kind === (other === "module" ? "kernel" : other)));
    const [more, less] = state.absolute ? ["more", "less"] : ["larger share", "smaller share"];
    const changes = [["more", `${more} than in the baseline`], ["less", less], ["same", "unchanged"]];
    return [...(before ? changes : kinds), ...(found ? [["match", "match"]] : [])];
  }

  // Widths are those of one side, so the stacks that only the other has would go unnoticed.
  renderUnseen() {
    const { page } = this;
    const swapped = page.drawn !== page.now;
    const remedy = [swapped ? "Show the selection's widths" : "Show the baseline's widths", () => page.swap()];
    const part = `${formatShare(page.unseen)} of the ${swapped ? "selection is in new stacks" : "baseline is in stacks that are gone"}`;
    showMessage(byId("unseen"), page.before && page.unseen >= 0.005 && `${part}, and has no box here.`, [remedy]);
  }

  render() {
    const { tree, zoomed, state } = this.page;
    byId("reset-zoom").disabled = !state.zoom;
    byId("from-roots").setAttribute("aria-pressed", !state.leaves);
    byId("from-leaves").setAttribute("aria-pressed", state.leaves);
    if (!zoomed) {
      this.rows = [];
      this.cursor = null;
      return;
    }
    if (this.tree !== tree && this.cursor) this.cursor = tree.find(this.tree.address(this.cursor));
    this.tree = tree;
    this.layOut();
    if (!this.placeOf(this.cursor)) this.cursor = zoomed;
    this.paint();
    this.describe(this.cursor);
    this.renderUnseen();
    byId("legend").replaceChildren(...this.legend().map(([colour, text]) => withSwatch(element("li", "", text), colour)));
  }
}
