// Tables of functions: the list of all of them, and what it shares with the callers and callees.

const ROWS_AT_FIRST = 40;
const LONGEST_NAME = 240;

// A name wraps, best after "::" and the like. Only one that would fill the screen loses its middle.
function wrappingName(name) {
  const half = LONGEST_NAME / 2;
  const shown = name.length > LONGEST_NAME ? `${name.slice(0, half)}…${name.slice(-half)}` : name;
  return shown.split(/(?<=::|[./(<])/).flatMap((part) => [part, element("wbr")]);
}

// A column has a `key`, a `title`, a `value` for each frame, and a `format` for that.
const nameColumn = ({ profile }, title) => ({ key: "name", title, value: (frame) => profile.frames[frame].label });

function amountColumn({ profile: { measure }, now }, weight) {
  const format = (weight) => measure.bareAmount(weight, now.period);
  return { key: "amount", title: measure.columnTitle(now.period), value: weight, format };
}

// Gives a column of shares or rates, and in a comparison one of their changes.
function valueColumns({ comparison, now, before }, key, title, weight, oldWeight) {
  const { format } = comparison;
  const change = (frame) => comparison.change(weight(frame), oldWeight(frame));
  return [
    { key, title, format, value: (frame) => comparison.value(now, weight(frame)), part: (frame) => share(weight(frame), now.all) },
    ...(before ? [{ key: `${key}-change`, title: `Δ ${title}`, format: signed(format), value: change, isChange: true }] : []),
  ];
}

function makeCell(page, column, frame) {
  if (!column.format) {
    const { label, image, path, kind } = page.profile.frames[frame];
    const cell = element("td", "name", element("span", "", ...wrappingName(label)));
    if (image !== label) cell.append(" ", Object.assign(element("small", "", image), { title: path }));
    // In a comparison, colour means change.
    return page.before ? cell : withSwatch(cell, kind);
  }
  const value = column.value(frame);
  const cell = element("td", `number ${column.key}`, column.format(value));
  if (column.isChange && /^[-+]/.test(cell.textContent)) cell.classList.add(value > 0 ? "more" : "less");
  if (column.part) cell.style.setProperty("--part", formatShare(column.part(frame)));
  return cell;
}

function makeRow(page, columns, frame, isTabStop) {
  const { label, path } = page.profile.frames[frame];
  const row = withKey(element("tr", "", ...columns.map((column) => makeCell(page, column, frame))), label + path);
  row.dataset.frame = frame;
  row.tabIndex = isTabStop ? 0 : -1;
  return row;
}

const headingCell = ({ key, format }, content) => element("th", format ? `number ${key}` : "name", content);
const rowsOf = (table) => [...table.tBodies[0].rows].filter((row) => row.dataset.frame);

// Whether a click ended a drag that marked text, which a change of the table would unmark.
const markedText = ({ detail }) => detail > 1 || !getSelection().isCollapsed;

class FunctionTable {
  constructor(page) {
    this.page = page;
    this.table = byId("functions");
    this.limit = ROWS_AT_FIRST;
    this.frames = [];
    byId("more").onclick = () => {
      this.limit *= 4;
      this.render();
    };
  }

  columns() {
    const { page } = this;
    const { now, before } = page.visible;
    const of = (key, title) => valueColumns(page, key, title, (frame) => now[key][frame], (frame) => before[key][frame]);
    return [
      nameColumn(page, "Function"),
      ...(page.before ? [] : [amountColumn(page, (frame) => now.self[frame])]),
      ...of("self", "Self"),
      ...(page.profile.info.stacks ? of("total", "Total") : []),
    ];
  }

  // Gives the column to sort by, and whether its usual order is reversed.
  order(columns) {
    const { state, before } = this.page;
    const column = columns.find(({ key }) => key === state.sort.replace(/^-/, ""));
    if (column) return [column, state.sort.startsWith("-")];
    return [columns.find(({ key }) => key === (before ? "self-change" : "self")), false];
  }

  listed() {
    const { profile, found, visible: { now, before } } = this.page;
    const frames = [];
    profile.frames.forEach(({ kind }, frame) => {
      if ((now.total[frame] || before?.total[frame]) && kind !== "program" && (!found || found.frames[frame])) frames.push(frame);
    });
    return frames;
  }

  // Gives the first `count` frames in order. Bare numbers sort quickly, so they first rule out the rest.
  firstOf(frames, count, column, descends) {
    const { total } = this.page.visible.now;
    const direction = descends ? -1 : 1;
    if (column.format && frames.length > count) {
      const keys = new Float64Array(frames.map((frame) => direction * column.value(frame)));
      const last = keys.slice().sort()[count - 1];
      frames = frames.filter((_, i) => keys[i] <= last);
    }
    const order = (a, b) => direction * compare(column.value(a), column.value(b)) || total[b] - total[a];
    return frames.sort(order).slice(0, count);
  }

  row(frame) {
    return rowsOf(this.table).find((row) => Number(row.dataset.frame) === frame);
  }

  focus() {
    (this.row(this.page.chosen) ?? rowsOf(this.table)[0])?.focus();
  }

  listen(row, place) {
    const { page } = this;
    const choose = (frame, action) => page.set({ chosen: page.choiceFor(frame) }, action);
    const move = (by) => {
      if (this.frames[place + by] === undefined) return;
      if (place + by >= this.limit) byId("more").click();
      choose(this.frames[place + by], "cursor");
      this.focus();
    };
    const enter = (id) => {
      choose(this.frames[place]);
      rowsOf(byId(id))[0]?.focus();
    };
    const open = () => {
      choose(this.frames[place]);
      page.details.reveal();
    };
    row.onclick = (event) => markedText(event) || open();
    onKeys(row, {
      Enter: open,
      ArrowUp: () => move(-1),
      ArrowDown: () => move(1),
      ArrowLeft: () => enter("callers"),
      ArrowRight: () => enter("callees"),
    });
    return row;
  }

  list() {
    const { page } = this;
    const columns = this.columns();
    const [sortColumn, reversed] = this.order(columns);
    const descends = Boolean(sortColumn.format) !== reversed;
    const listed = this.listed();
    this.frames = this.firstOf(listed, this.limit + 1, sortColumn, descends);
    refill(this.table.tHead, [element("tr", "", ...columns.map((column) => {
      const sort = column === sortColumn && !reversed ? `-${column.key}` : column.key;
      const cell = headingCell(column, withKey(button(column.title, () => page.set({ sort })), column.key));
      if (column === sortColumn) cell.setAttribute("aria-sort", descends ? "descending" : "ascending");
      return cell;
    }))]);
    const rows = this.frames.slice(0, this.limit).map((frame, place) => this.listen(makeRow(page, columns, frame, !place), place));
    refill(this.table.tBodies[0], rows);
    byId("more").hidden = this.frames.length <= this.limit;
    byId("more").textContent = `Show more of ${formatCount(listed.length)} functions`;
  }

  scope() {
    const { state, zoomed, found, profile } = this.page;
    const parts = [];
    if (zoomed.parent) parts.push(`in the stacks of ${profile.frames[zoomed.frame].label.slice(0, 100)}`);
    if (found) parts.push(`${this.frames.length ? "that match" : "none matches"} the search`);
    if (state.absolute) parts.push(`in ${profile.measure.rateUnit}`);
    return parts.join(", ");
  }

  render() {
    const { visible, found, comparison, state } = this.page;
    const basis = [visible, found, comparison, state.sort, this.limit];
    if (basis.some((part, i) => part !== this.basis?.[i])) this.list();
    this.basis = basis;
    byId("scope").textContent = this.scope();
  }

  mark(frame) {
    for (const row of rowsOf(this.table)) row.setAttribute("aria-current", Number(row.dataset.frame) === frame);
  }
}
