// The chart at the top. Dragging on it, or the arrows, choose a range. A server is then asked for a
// finer chart of that range; a file has no finer one, so its chart stays, with the range marked.

const LEAST_DRAG = 4;

class Timeline {
  constructor(page) {
    this.page = page;
    this.canvas = byId("timeline");
    this.chart = new Chart(this.canvas);
    this.task = new Task(byId("time"));
    this.palette = new Palette();
    this.drag = null;
    this.brush = null; // a range that is being chosen

    // A range is chosen only on release, since a touch may yet turn out to scroll the page.
    this.canvas.addEventListener("pointerdown", (event) => {
      if (event.button || !this.chart.series) return;
      this.canvas.setPointerCapture(event.pointerId);
      this.drag = { x: event.offsetX, time: this.chart.timeAt(event.offsetX), isBaseline: event.shiftKey };
    });
    this.canvas.addEventListener("pointermove", (event) => this.dragTo(event));
    this.canvas.addEventListener("pointerup", (event) => this.release(event));
    this.canvas.addEventListener("pointercancel", () => this.dropBrush());
    this.canvas.addEventListener("blur", () => this.drag || this.dropBrush());
    onKeys(this.canvas, {
      ArrowLeft: ({ shiftKey }) => this.step(-1, shiftKey),
      ArrowRight: ({ shiftKey }) => this.step(1, shiftKey),
      Home: () => this.step(-Infinity),
      End: () => this.step(Infinity),
      Enter: () => this.brush && this.choose(this.brush),
      Escape: () => (this.brush ? this.dropBrush() : page.escape()),
    });
    byId("by").onchange = ({ target }) => page.set({ by: target.value, ...(page.source.isServer && { zoom: null }) });
  }

  // Gives the whole steps that cover two times.
  snap(a, b) {
    const { start, step, from, to } = this.chart.series;
    const edge = (time, plus) => clamp(start + (Math.floor((time - start) / step) + plus) * step, from, to);
    return { from: edge(Math.min(a, b), 0), to: edge(Math.max(a, b), 1) };
  }

  dragTo(event) {
    if (!this.drag || (!this.brush && Math.abs(event.offsetX - this.drag.x) < LEAST_DRAG)) return;
    this.brush = this.snap(this.drag.time, this.chart.timeAt(event.offsetX));
    showTip(event, [`${formatRange(this.brush)} (${formatDuration(this.brush.to - this.brush.from)})`]);
    this.paint();
  }

  // A click chooses a bar. A tap does not, because it is the only way for a finger to read values.
  release({ pointerType }) {
    const { drag } = this;
    if (drag && (this.brush || pointerType !== "touch")) {
      this.choose(this.brush ?? this.snap(drag.time, drag.time), drag.isBaseline);
    }
    this.drag = null;
  }

  choose(range, isBaseline) {
    this.dropBrush();
    if (isBaseline) this.page.setBaseline(range);
    else this.page.setRange(range);
  }

  dropBrush() {
    this.drag = this.brush = null;
    hideTip();
    this.paint();
  }

  step(by, resize) {
    const { page, chart } = this;
    if (!chart.series) return;
    const { from, to, step } = chart.series;
    const old = page.source.isServer ? this.brush : page.state.range;
    const moved = (time) => clamp(time + by * step, from, to - 1);
    const first = by === -Infinity || by === 1 ? from : to - 1;
    let range = this.snap(first, first);
    if (old && resize) range = this.snap(old.from, Math.max(moved(old.to - 1), old.from));
    else if (old && Number.isFinite(by)) range = this.snap(moved(old.from), moved(old.to - 1));
    if (!page.source.isServer) return page.set({ range }, "range");
    this.brush = range;
    const { left, bottom } = this.canvas.getBoundingClientRect();
    const values = range.to - range.from > step ? [formatRange(range)] : chart.describe(chart.barAt(range.from));
    showTip({ clientX: left + chart.xOf(range.to), clientY: bottom - 30 }, [...values, element("div", "faint", "Enter zooms in.")]);
    this.paint();
  }

  load() {
    const { source, state } = this.page;
    const work = (signal) => source.series(state, this.canvas.clientWidth, signal);
    return this.task.run(source.seriesKey(state), work, (series, error) => {
      this.chart.show(series && { ...series, groups: this.palette.arrange(series.groups) });
      showMessage(byId("time-message"), error && asSentence(error.message), [["Try again", () => this.page.reload()]]);
      this.renderLegend();
    });
  }

  renderLegend() {
    const { series } = this.chart;
    const { measure, groups = [], bars = [] } = series ?? {};
    const duration = sum(bars.map(({ duration }) => duration));
    byId("axis-title").textContent = measure ? `${eventTitle(measure.event)}, in ${measure.rateUnit}` : "Timeline";
    refill(byId("groups"), groups.map(({ name, colour, weight, weights, filter }) => {
      const rate = measure.isLevel ? weights.at(-1) : measure.rate(weight, duration);
      const entry = filter ? button("", () => this.page.addFilter(filter), "quiet") : element("span", "");
      entry.append(element("span", "name", name), element("span", "faint", measure.bareRate(rate)));
      entry.title = `${name}: ${measure.formatRate(rate)} ${measure.isLevel ? "at the end" : "on average"}${filter ? ". Click to show only this." : ""}`;
      return element("li", "", withSwatch(withKey(entry, name), colour));
    }));
  }

  paint() {
    const { source, state } = this.page;
    const brushed = this.drag?.isBaseline ? "baseline" : "selection";
    this.chart.marks = { selection: source.isServer ? null : state.range, baseline: state.baseline };
    if (this.brush) this.chart.marks[brushed] = this.brush;
    this.chart.paint();
  }

  render() {
    const { source, state } = this.page;
    fillSelect(byId("by"), source.groupings(), source.grouping(state));
    this.paint();
  }
}
