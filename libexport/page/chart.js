// A chart of stacked bars over time, with its axes and the values under the pointer.
//
// It draws a series: the `measure`; the range `from` and `to`; `bars`, each with its own `from` and
// `to` and the `duration` that was recorded; and `groups`, each with a `name`, a `colour` and
// `weights` by bar. No bar stands where nothing was recorded, or at all if the series `isEmpty`.

const TIME_AXIS = 20;
const VALUE_AXIS = 46;
const SERIES_COLOURS = 8;

// Colours follow the names, so that a group keeps its own when the range changes.
class Palette {
  colours = new Map();

  // Sorts groups by weight, colours the heaviest, and sums the others into one.
  arrange(groups) {
    const weighed = groups.map((group) => ({ ...group, weight: sum(group.weights) }));
    const sorted = weighed.filter(({ weight }) => weight).sort((a, b) => b.weight - a.weight);
    const kept = sorted.filter(({ rest }) => !rest).slice(0, SERIES_COLOURS);
    const others = sorted.filter((group) => !kept.includes(group));
    const free = new Set(Array(SERIES_COLOURS).keys());
    for (const { name } of kept.filter(({ name }) => !free.delete(this.colours.get(name)))) {
      this.colours.set(name, [...free][0]);
      free.delete([...free][0]);
    }
    for (const group of kept) group.colour ??= `series-${this.colours.get(group.name)}`;
    if (!others.length) return kept;
    const weights = others[0].weights.map((_, bar) => sum(others.map(({ weights }) => weights[bar])));
    return [...kept, { name: "others", colour: "rest", weights, weight: sum(weights) }];
  }
}

// Gives the distance between about `count` round values up to `most`.
function valueTick(most, count, binary) {
  const unit = binary ? 1024 ** Math.max(0, Math.floor(Math.log2(most / count) / 10)) : 1;
  const power = 10 ** Math.floor(Math.log10(most / count / unit)) * unit;
  return [1, 2, 2.5, 5, 10].map((factor) => factor * power).find((tick) => tick * count >= most);
}

class Chart {
  constructor(canvas) {
    this.canvas = canvas;
    this.series = null;
    this.marks = {}; // the ranges `selection` and `baseline`, if they are to be drawn
    this.hovered = null;
    canvas.addEventListener("pointermove", (event) => this.hover(event));
    canvas.addEventListener("pointerdown", (event) => this.hover(event));
    canvas.addEventListener("pointercancel", () => this.leave());
    canvas.addEventListener("pointerleave", ({ pointerType }) => pointerType === "touch" || this.leave());
  }

  show(series) {
    this.series = series;
    this.hovered = null;
    this.paint();
  }

  get left() {
    return VALUE_AXIS + (this.series.measure.isBytes ? 22 : 0);
  }

  xOf(time) {
    const { from, to } = this.series;
    return this.left + clamp((time - from) / (to - from), 0, 1) * (this.width - this.left);
  }

  timeAt(x) {
    const { from, to } = this.series;
    return from + clamp((x - this.left) / (this.width - this.left), 0, 1 - 1e-9) * (to - from);
  }

  barAt(time) {
    return this.series.bars.findIndex(({ from, to }) => from <= time && time < to);
  }

  rate(group, bar) {
    return this.series.measure.rate(group.weights[bar], this.series.bars[bar].duration);
  }

  height(bar) {
    return sum(this.series.groups.map((group) => this.rate(group, bar)));
  }

  describe(bar) {
    const { bars, groups, measure } = this.series;
    if (bar < 0) return [element("div", "faint", this.series.isEmpty ? "The selection has no samples." : "Nothing was recorded here.")];
    const line = (name, rate) => element("div", "pair", name, element("b", "", measure.formatRate(rate)));
    const lines = groups
      .filter(({ weights }) => weights[bar])
      .map((group) => line(withSwatch(element("span", "", group.name), group.colour), this.rate(group, bar)));
    if (lines.length !== 1) lines.push(line(element("span", "", "total"), this.height(bar)));
    return [element("div", "faint", formatRange(bars[bar])), ...lines];
  }

  hover(event) {
    if (!this.series) return;
    const bar = this.barAt(this.timeAt(event.offsetX));
    showTip(event, this.describe(bar));
    if (bar === this.hovered) return;
    this.hovered = bar;
    this.paint();
  }

  leave() {
    hideTip();
    this.hovered = null;
    this.paint();
  }

  // Returns the height of a rate of 1.
  paintValueAxis({ pen, width, colour }, floor) {
    const { bars, measure } = this.series;
    const most = bars.reduce((most, _, bar) => Math.max(most, this.height(bar)), 0) || 1;
    const tick = valueTick(most, floor > 80 ? 4 : 2, measure.isBytes);
    const scale = (floor - 8) / (Math.ceil(most / tick - 1e-9) * tick);
    pen.textAlign = "right";
    for (let i = 0; i * tick * scale < floor; i++) {
      const y = Math.round(floor - i * tick * scale);
      pen.fillStyle = colour("line");
      pen.fillRect(this.left, y, width, 1);
      pen.fillStyle = colour("faint");
      pen.fillText(measure.isBytes ? measure.bareRate(i * tick) : formatNumber(i * tick), this.left - 6, y);
    }
    return scale;
  }

  paintTimeAxis({ pen, width, colour }, floor) {
    const { from, to } = this.series;
    const every = roundTime(((to - from) * (width < 600 ? 58 : 84)) / Math.max(width - this.left, 1));
    const offset = zoneOffset(from);
    pen.textAlign = "center";
    pen.fillStyle = colour("faint");
    for (let local = Math.ceil((from + offset) / every) * every; local - offset <= to; local += every) {
      const time = local - (every < DAY ? offset : zoneOffset(local - offset));
      const [date, clock] = formatTime(time).split(" ");
      const text = every >= DAY || clock === "00:00:00" ? date.slice(5) : clock.slice(0, every < MINUTE ? 8 : 5);
      const x = Math.round(this.xOf(time));
      pen.fillRect(x, floor, 1, 4);
      if (x + pen.measureText(text).width / 2 < width) pen.fillText(text, x, floor + 13);
    }
  }

  // Hatches the times at which nothing was recorded, which must not look idle.
  paintGaps({ pen, width, colour }, floor) {
    const { bars, from, to } = this.series;
    pen.save();
    pen.beginPath();
    [...bars, { from: to }].forEach((bar, i) => {
      const [left, right] = [this.xOf(i ? bars[i - 1].to : from), this.xOf(bar.from)];
      if (right - left >= 1) pen.rect(left, 8, right - left, floor - 8);
    });
    pen.clip();
    pen.beginPath();
    for (let x = 0; x < width + floor; x += 7) {
      pen.moveTo(x, 0);
      pen.lineTo(x - floor, floor);
    }
    pen.strokeStyle = colour("line");
    pen.stroke();
    pen.restore();
  }

  paintBars({ pen, colour }, floor, scale) {
    const { bars, groups } = this.series;
    const { selection } = this.marks;
    const snap = (x) => Math.round(x * devicePixelRatio) / devicePixelRatio;
    const gap = (this.width - this.left) * share(this.series.step, this.series.to - this.series.from) > 5 ? 1 : 0;
    bars.forEach(({ from, to }, bar) => {
      const x = snap(this.xOf(from));
      const width = Math.max(snap(this.xOf(to)) - x - gap, 1);
      if (bar === this.hovered) {
        pen.fillStyle = colour("chosen");
        pen.fillRect(x, 0, width, floor);
      }
      pen.globalAlpha = selection && (to <= selection.from || from >= selection.to) ? 0.35 : 1;
      let y = floor;
      for (const group of groups) {
        const top = y - this.rate(group, bar) * scale;
        pen.fillStyle = colour(group.colour);
        pen.fillRect(x, snap(top), width, snap(y) - snap(top));
        y = top;
      }
      pen.globalAlpha = 1;
    });
  }

  outline({ pen, colour }, floor, range, isBaseline) {
    if (!range || range.to <= this.series.from || range.from >= this.series.to) return;
    const [x, right] = [this.xOf(range.from), this.xOf(range.to)];
    pen.strokeStyle = pen.fillStyle = colour(isBaseline ? "text" : "accent");
    pen.lineWidth = isBaseline ? 1 : 2;
    pen.setLineDash(isBaseline ? [4, 3] : []);
    pen.strokeRect(Math.round(x) + 0.5, 1.5, Math.max(Math.round(right - x) - 1, 1), floor - 2);
    pen.textAlign = "left";
    if (isBaseline && right - x > 60) pen.fillText("baseline", x + 5, 16);
  }

  paint() {
    const drawing = beginDrawing(this.canvas);
    if (!this.series || !drawing.width) return;
    this.width = drawing.width;
    const floor = drawing.height - TIME_AXIS;
    if (!this.series.isEmpty) this.paintGaps(drawing, floor);
    this.paintBars(drawing, floor, this.paintValueAxis(drawing, floor));
    this.paintTimeAxis(drawing, floor);
    this.outline(drawing, floor, this.marks.baseline, true);
    this.outline(drawing, floor, this.marks.selection, false);
  }
}
