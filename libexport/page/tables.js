// The table of functions, and the callers and callees of the chosen one.

const ROWS_AT_FIRST = 50;
const MOST_NEIGHBOURS = 100;

// A column has a title, a value for each frame, and, if that is a number, a format.
function fillTable(table, columns, frames, profile) {
  const focused = table.tBodies[0].contains(document.activeElement);
  const rows = frames.map((frame, place) => {
    const row = element("tr");
    row.dataset.frame = frame;
    row.tabIndex = place ? -1 : 0;
    for (const { value, format, className } of columns) {
      const content = value(frame);
      const cell = element("td", format ? format(content) : content, className);
      if (format === formatChange && content) cell.classList.add(content > 0 ? "more" : "less");
      if (className === "name") withSwatch(cell, profile.frames[frame].kind).title = content;
      if (className === "image") cell.title = profile.frames[frame].path;
      row.append(cell);
    }
    return row;
  });
  table.tBodies[0].replaceChildren(...rows);
  if (focused) (rows[0] ?? byId("functions").tBodies[0].rows[0])?.focus();
}

// A weight in cycles is too long for its column.
const shortNumbers = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 });
const formatCell = (count) => (count < 1e8 ? formatCount(count) : shortNumbers.format(count));
const numberColumn = (title, value, format) => ({ title, value, format, className: "number" });

class Tables {
  constructor(page) {
    this.page = page;
    this.profile = page.profile;
    this.table = byId("functions");
    this.countTitle = this.profile.info.unit === "samples" ? "Samples" : "Weight";
    this.sort = "Self";
    this.reversed = false;
    this.limit = ROWS_AT_FIRST;

    byId("more").addEventListener("click", () => {
      this.limit *= 4;
      this.list();
    });
    for (const id of ["functions", "callers", "callees"]) {
      const body = byId(id).tBodies[0];
      const open = ({ target }) => page.choose(Number(target.closest("tr").dataset.frame));
      const move = (row) => {
        row?.focus();
        if (row && id === "functions") open({ target: row });
      };
      body.addEventListener("click", open);
      onKeys(body, {
        Enter: open,
        ArrowUp: ({ target }) => move(target.previousElementSibling),
        ArrowDown: ({ target }) => move(target.nextElementSibling),
        ArrowLeft: () => byId("callers").tBodies[0].rows[0]?.focus(),
        ArrowRight: () => byId("callees").tBodies[0].rows[0]?.focus(),
      });
    }
  }

  nameColumns(title) {
    const { frames } = this.profile;
    return [
      { title, value: (frame) => frames[frame].name, className: "name" },
      { title: "Image", value: (frame) => frames[frame].image, className: "image" },
    ];
  }

  columns() {
    const { current, baseline } = this.page;
    const columns = [numberColumn(this.countTitle, (frame) => current.self[frame], formatCell)];
    for (const title of this.profile.info.stacks ? ["Self", "Total"] : ["Self"]) {
      const of = (counts, frame) => share(counts[title.toLowerCase()][frame], counts.all);
      const change = (frame) => of(current, frame) - of(baseline, frame);
      columns.push(numberColumn(title, (frame) => of(current, frame), formatShare));
      if (baseline) columns.push(numberColumn(`Δ ${title}`, change, formatChange));
    }
    return [...columns, ...this.nameColumns("Function")];
  }

  heading(column) {
    const cell = element("th", "", column.className);
    const button = cell.appendChild(element("button", column.title));
    if (column.title === this.sort) {
      const descends = Boolean(column.format) !== this.reversed;
      cell.setAttribute("aria-sort", descends ? "descending" : "ascending");
    }
    button.addEventListener("click", () => {
      this.reversed = column.title === this.sort && !this.reversed;
      this.sort = column.title;
      this.list();
      this.table.querySelector("[aria-sort] button").focus();
    });
    return cell;
  }

  list() {
    const { current, baseline, matches } = this.page;
    const columns = this.columns();
    if (!columns.some(({ title }) => title === this.sort)) this.sort = "Self";
    const { value, format } = columns.find(({ title }) => title === this.sort);
    const frames = [];
    const keys = [];
    this.profile.frames.forEach(({ kind }, frame) => {
      const present = current.total[frame] || baseline?.total[frame];
      keys.push(value(frame));
      if (present && kind !== "program" && (!matches || matches[frame])) frames.push(frame);
    });
    const direction = Boolean(format) !== this.reversed ? -1 : 1;
    frames.sort(
      (a, b) => direction * compareText(keys[a], keys[b]) || current.total[b] - current.total[a],
    );

    const headings = element("tr");
    headings.append(...columns.map((column) => this.heading(column)));
    this.table.tHead.replaceChildren(headings);
    fillTable(this.table, columns, frames.slice(0, this.limit), this.profile);
    byId("more").hidden = frames.length <= this.limit;
    byId("more").textContent = `Show more of ${formatCount(frames.length)} functions`;
    this.first = frames[0] ?? 0;
    this.listNeighbours();
  }

  listSide(table, title, samples) {
    const { all } = this.page.current;
    const columns = [
      numberColumn(this.countTitle, (frame) => samples.get(frame), formatCell),
      numberColumn("Share", (frame) => share(samples.get(frame), all), formatShare),
      ...this.nameColumns(title),
    ];
    const headings = element("tr");
    headings.append(...columns.map((column) => element("th", column.title, column.className)));
    table.tHead.replaceChildren(headings);
    const frames = [...samples.keys()].filter(Boolean);
    frames.sort((a, b) => samples.get(b) - samples.get(a));
    fillTable(table, columns, frames.slice(0, MOST_NEIGHBOURS), this.profile);
  }

  listNeighbours() {
    const frame = this.page.chosen || this.first;
    for (const row of this.table.tBodies[0].rows) {
      row.setAttribute("aria-current", Number(row.dataset.frame) === frame);
    }
    const { callers, callees } = this.profile.neighbours(frame, this.page.current);
    byId("chosen").textContent = frame ? this.profile.frames[frame].name : "No function";
    this.listSide(byId("callers"), "Called by", callers);
    this.listSide(byId("callees"), "Calls", callees);
  }
}
