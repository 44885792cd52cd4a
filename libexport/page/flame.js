// The flame graph, with its root at the top. Only boxes that can be seen are laid out, and only the
// rows scrolled into view are painted, so its cost follows the screen and not the profile.

const ROW = 18;
const NARROWEST = 0.4;
// Of "TYPE package.Class.method(PARAMETERS)", a narrow box keeps "Class.method".
const JAVA_METHOD = /^\S+ (?:[\w$]+\.)*([\w$]+\.[\w$<>]+)\([^()]*\)$/;

class Flame {
  constructor(page) {
    this.page = page;
    this.profile = page.profile;
    this.view = byId("flame");
    this.canvas = byId("flame-canvas");
    this.zoom = 0;
    this.cursor = 0;
    this.rows = []; // of boxes {node, x, width}, from left to right

    this.view.addEventListener("scroll", () => this.paint());
    this.canvas.addEventListener("pointermove", (event) => {
      page.describe(this.nodeAt(event) ?? this.cursor);
    });
    this.canvas.addEventListener("pointerleave", () => page.describe(this.cursor));
    this.canvas.addEventListener("click", (event) => {
      const node = this.nodeAt(event);
      if (node !== undefined) page.zoomTo(node);
    });
    onKeys(this.view, {
      ArrowUp: () => this.moveTo(this.profile.parent[this.cursor]),
      ArrowDown: () => this.moveDown(),
      ArrowLeft: () => this.moveSideways(-1),
      ArrowRight: () => this.moveSideways(1),
      Enter: () => page.zoomTo(this.cursor),
      Escape: () => page.zoomTo(0),
    });
  }

  depthOf(node) {
    let depth = 0;
    for (; node; node = this.profile.parent[node]) depth++;
    return depth;
  }

  layOut() {
    const { parent, firstChild, nextSibling } = this.profile;
    const { under } = this.page.drawn;
    const width = this.canvas.clientWidth;
    while (this.zoom && !under[this.zoom]) this.zoom = parent[this.zoom];
    while (this.cursor && !under[this.cursor]) this.cursor = parent[this.cursor];

    this.rows = [];
    for (let node = this.zoom; node; node = parent[node]) this.rows.push([{ node, x: 0, width }]);
    this.rows.push([{ node: 0, x: 0, width }]);
    this.rows.reverse();
    const scale = share(width, under[this.zoom]);
    for (;;) {
      const row = [];
      for (const box of this.rows.at(-1)) {
        let x = box.x;
        for (let node = firstChild[box.node]; node; node = nextSibling[node]) {
          const width = under[node] * scale;
          if (width >= NARROWEST) row.push({ node, x, width });
          x += width;
        }
      }
      if (!row.length) break;
      this.rows.push(row);
    }
    // It never shrinks, so that the tables below stay where they are.
    this.tallest = Math.max(this.tallest ?? 0, this.rows.length * ROW);
    this.view.style.height = `${this.tallest}px`;
    byId("flame-extent").style.height = `${this.rows.length * ROW}px`;
    this.canvas.style.height = `${Math.min(this.rows.length * ROW, this.view.clientHeight)}px`;
    this.paint();
  }

  fill({ pen, colour }, node, area) {
    const { matches, baseline, current } = this.page;
    const frame = this.profile.frame[node];
    if (matches?.[frame]) {
      pen.fillStyle = colour("match");
    } else if (baseline) {
      const now = share(current.under[node], current.all);
      const before = share(baseline.under[node], baseline.all);
      pen.fillStyle = colour("same");
      pen.fillRect(...area);
      pen.fillStyle = colour(now > before ? "more" : "less");
      pen.globalAlpha *= share(Math.abs(now - before), Math.max(now, before));
    } else {
      pen.fillStyle = colour(this.profile.frames[frame].kind);
      pen.globalAlpha *= 1 - 0.05 * (frame % 4); // tells neighbours apart
    }
    pen.fillRect(...area);
  }

  label({ pen, colour }, { node, x, width }, y) {
    let text = this.profile.frames[this.profile.frame[node]].name.slice(0, 400);
    const room = width - 8;
    if (pen.measureText(text).width > room) text = text.replace(JAVA_METHOD, "$1");
    for (let kept = text.length, size; (size = pen.measureText(text).width) > room; ) {
      kept = Math.min(kept - 1, Math.floor((kept * room) / size));
      if (kept < 2) return;
      text = `${text.slice(0, kept)}…`;
    }
    pen.fillStyle = colour("text");
    pen.fillText(text, x + 4, y + ROW / 2);
  }

  paint() {
    const drawing = beginDrawing(this.canvas);
    const { pen, height, colour } = drawing;
    const top = this.view.scrollTop;
    const zoomDepth = this.depthOf(this.zoom);
    const end = Math.min(this.rows.length, Math.ceil((top + height) / ROW));
    for (let depth = Math.max(0, Math.floor(top / ROW)); depth < end; depth++) {
      const y = depth * ROW - top;
      for (const box of this.rows[depth]) {
        const area = [box.x, y, box.width > 3 ? box.width - 1 : box.width, ROW - 1];
        pen.globalAlpha = depth < zoomDepth ? 0.5 : 1;
        this.fill(drawing, box.node, area);
        pen.globalAlpha = 1;
        if (box.width > 28) this.label(drawing, box, y);
        const isCursor = box.node === this.cursor;
        if (box.node && (isCursor || this.profile.frame[box.node] === this.page.chosen)) {
          pen.strokeStyle = colour("text");
          pen.lineWidth = isCursor ? 2 : 1;
          pen.strokeRect(box.x + 0.5, y + 0.5, Math.max(area[2] - 1, 0), ROW - 2);
        }
      }
    }
  }

  nodeAt({ offsetX, offsetY }) {
    const row = this.rows[Math.floor((offsetY + this.view.scrollTop) / ROW)];
    return row?.find(({ x, width }) => offsetX >= x && offsetX < x + width)?.node;
  }

  shows(node) {
    return this.rows[this.depthOf(node)]?.some((box) => box.node === node);
  }

  moveTo(node) {
    this.cursor = node;
    const y = this.depthOf(node) * ROW;
    this.view.scrollTop = clamp(this.view.scrollTop, y + ROW - this.view.clientHeight, y);
    this.page.choose(this.profile.frame[node]);
    this.page.describe(node);
  }

  moveDown() {
    const children = (this.rows[this.depthOf(this.cursor) + 1] ?? []).filter(
      (box) => this.profile.parent[box.node] === this.cursor,
    );
    if (children.length) this.moveTo(children.reduce((a, b) => (b.width > a.width ? b : a)).node);
  }

  moveSideways(step) {
    const row = this.rows[this.depthOf(this.cursor)] ?? [];
    const box = row[row.findIndex(({ node }) => node === this.cursor) + step];
    if (box) this.moveTo(box.node);
  }
}
