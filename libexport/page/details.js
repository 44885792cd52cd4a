// The panel of one function: its timeline, callers, callees and hot lines. It stands beside the
// table, or on a narrow screen right under the function's row.

const NEIGHBOURS_AT_FIRST = 8;
const KEY_REPEAT = 120; // a function that the cursor only passes is not asked for

class Details {
  constructor(page) {
    this.page = page;
    this.panel = byId("details");
    this.chart = new Chart(byId("own-timeline"));
    this.chartTask = new Task(byId("own-time"));
    this.linesTask = new Task(byId("source"));
    this.holder = element("tr", "holder", Object.assign(element("td"), { colSpan: 5 }));
    this.narrow = matchMedia("(max-width: 999px)");
    this.limit = NEIGHBOURS_AT_FIRST;

    byId("copy-name").onclick = () => this.copyName();
    byId("mark-name").onclick = () => page.set({ search: `/^${this.about.label.replace(/[^\w\s:]/g, "\\$&")}$/` });
    byId("only-name").onclick = () => page.addFilter(`stack:${this.about.name}`);
    byId("close-details").onclick = () => {
      page.functions.focus();
      page.set({ chosen: null });
    };
    // A function's timeline and lines cost a server more than the graph, so they wait to be seen.
    new IntersectionObserver((entries) => {
      this.isSeen = entries.at(-1).isIntersecting;
      if (page.zoomed && this.frame) this.load();
    }).observe(this.panel);
    onKeys(this.panel, { Escape: () => this.leave() });
  }

  get about() {
    return this.page.profile.frames[this.frame];
  }

  copyName() {
    if (this.frame) copyText(this.about.signature || this.about.name, "name");
  }

  // Under a row at the window's edge, the panel would open unnoticed.
  reveal() {
    if (!this.narrow.matches) return;
    const { top, bottom } = this.panel.getBoundingClientRect();
    scrollBy(0, Math.min(Math.max(0, bottom - innerHeight), top - 120));
  }

  leave() {
    this.page.functions.focus();
  }

  listen(row, table) {
    const { page } = this;
    const frame = Number(row.dataset.frame);
    const other = byId(table.id === "callers" ? "callees" : "callers");
    const open = () => {
      const chosen = page.choiceFor(frame);
      if (!chosen) return;
      page.set({ chosen });
      this.reveal();
      (rowsOf(table)[0] ?? rowsOf(other)[0])?.focus();
    };
    const move = (by) => {
      const rows = [...rowsOf(byId("callers")), ...rowsOf(byId("callees"))];
      rows[rows.indexOf(row) + by]?.focus();
    };
    row.onclick = (event) => markedText(event) || open();
    onKeys(row, {
      Enter: open,
      ArrowUp: () => move(-1),
      ArrowDown: () => move(1),
      [table.id === "callers" ? "ArrowRight" : "ArrowLeft"]: () => this.leave(),
    });
    return row;
  }

  listNeighbours(id, title, now, before) {
    const { page } = this;
    const table = byId(id);
    const weight = (frame) => now.get(frame) ?? 0;
    const oldWeight = (frame) => before?.get(frame) ?? 0;
    const size = (frame) => Math.max(share(weight(frame), page.now.all), share(oldWeight(frame), page.before?.all));
    const frames = [...new Set([...now.keys(), ...(before?.keys() ?? [])])].sort((a, b) => size(b) - size(a));
    const columns = [
      nameColumn(page, title),
      ...(before ? [] : [amountColumn(page, weight)]),
      ...valueColumns(page, "total", page.state.absolute ? "Total" : "Share", weight, oldWeight),
    ];
    table.hidden = !frames.length;
    table.tHead.replaceChildren(element("tr", "", ...columns.map((column) => headingCell(column, column.title))));
    refill(table.tBodies[0], frames.slice(0, this.limit).map((frame, place) => this.listen(makeRow(page, columns, frame, !place), table)));
    const more = byId(`more-${id}`);
    more.hidden = frames.length <= this.limit;
    more.textContent = `Show more of ${formatCount(frames.length)} ${id}`;
    more.onclick = () => {
      this.limit *= 8;
      this.render();
    };
  }

  // Runs a task for the function. What is shown stays until the answer, unless it is another's.
  ask(task, request, deliver) {
    const { source, state, profile } = this.page;
    const { frame, about } = this;
    const work = async (signal) => {
      if (source.isServer) await new Promise((done) => setTimeout(done, KEY_REPEAT));
      return request.call(source, state, about, signal, { profile, frame, width: this.chart.canvas.clientWidth });
    };
    // A live range moves on sooner than a slow answer comes, and must not keep aborting it.
    const subject = JSON.stringify([{ ...state, range: null }, about]);
    if (state.live && task.isBusy && task.subject === subject) return;
    task.subject = subject;
    task.run(JSON.stringify([source.seriesKey(state), state.frames, about]), work, deliver);
  }

  drop() {
    for (const task of [this.chartTask, this.linesTask]) if (task.isBusy) task.cancel();
  }

  load() {
    const { source } = this.page;
    if (source.isServer && !this.isSeen) return this.drop();
    this.ask(this.chartTask, source.seriesOfFunction, (...outcome) => this.showTimeline(...outcome));
    if (source.isServer) this.ask(this.linesTask, source.lines, (...outcome) => this.showLines(...outcome));
  }

  showTimeline(series, error) {
    this.chart.show(series);
    byId("own-title").textContent = series?.title ?? (error ? "Over time" : "Over time: loading…");
    showMessage(byId("own-message"), error && asSentence(error.message));
  }

  lineRow({ line, weight, text }, whole, follows) {
    const part = share(weight, this.page.now.total[this.frame]);
    const amount = element("td", "number", weight ? formatShare(share(weight, whole)) : "");
    amount.style.setProperty("--part", formatShare(Math.min(part, 1)));
    const className = `${weight ? "hot" : ""} ${follows ? "" : "apart"}`;
    return element("tr", className, amount, element("td", "line", line ?? "?"), element("td", "code", text ?? ""));
  }

  showLines(answer, error) {
    const parts = (answer?.files ?? []).flatMap(({ file, missing, warning, lines }) => [
      ...(file ? [element("p", "", ...wrappingName(file))] : []),
      ...(missing ?? warning ? [element("p", "faint", asSentence(missing ?? warning))] : []),
      ...(file ? [element("div", "listing", element("table", "", ...lines.map((line, i) =>
        this.lineRow(line, answer.weight, !i || lines[i - 1].line + 1 === line.line))))] : []),
    ]);
    byId("lines").replaceChildren(...(answer ? parts : [element("p", "faint", error ? asSentence(error.message) : "Loading…")]));
  }

  place(isChosen) {
    const row = this.narrow.matches && this.page.functions.row(this.frame);
    const home = byId(this.narrow.matches ? "above-table" : "beside-table");
    const focused = this.panel.contains(document.activeElement) && document.activeElement;
    if (!row || !isChosen) {
      this.holder.remove();
      if (this.panel.parentNode !== home) home.append(this.panel);
    } else if (row.nextSibling !== this.holder || !this.holder.contains(this.panel)) {
      this.holder.firstChild.colSpan = row.cells.length;
      this.holder.firstChild.append(this.panel);
      row.after(this.holder);
    }
    this.panel.hidden = !this.frame;
    if (focused && focused !== document.activeElement) focused.focus({ preventScroll: true });
  }

  // Without a choice, a wide screen shows the first function of the table.
  render() {
    const { page } = this;
    const { profile, visible, comparison, source, state } = page;
    this.frame = page.chosen || (this.narrow.matches ? 0 : (page.functions.frames[0] ?? 0));
    page.functions.mark(this.frame);
    this.place(page.chosen);
    if (!this.frame) return this.drop();

    const { label, path, kind } = this.about;
    if (this.shown !== label + path) {
      this.shown = label + path;
      this.limit = NEIGHBOURS_AT_FIRST;
      byId("chosen").replaceChildren(...wrappingName(label));
      this.showTimeline(null);
      this.showLines(null);
    }
    byId("chosen-image").replaceChildren(...wrappingName(path), ` · ${KIND_TITLES.get(kind)}`);
    for (const key of ["self", "total"]) {
      byId(`chosen-${key}`).textContent = comparison.describe(visible.now[key][this.frame], visible.before?.[key][this.frame]);
    }
    byId("close-details").hidden = !page.chosen;
    const now = profile.neighbours(this.frame, visible.now);
    const before = visible.before && profile.neighbours(this.frame, visible.before);
    this.listNeighbours("callers", "Called by", now.callers, before?.callers);
    this.listNeighbours("callees", "Calls", now.callees, before?.callees);
    this.chart.marks = { selection: source.isServer ? null : state.range, baseline: state.baseline };
    this.chart.paint();
    this.load();
  }
}
