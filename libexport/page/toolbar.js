// The controls that only a server can answer: event, host, time, filters, baselines and downloads.

const PRESETS = [
  ["5 minutes", 5 * MINUTE], ["15 minutes", 15 * MINUTE], ["hour", HOUR], ["6 hours", 6 * HOUR],
  ["day", DAY], ["week", 7 * DAY], ["30 days", 30 * DAY],
];
const DOWNLOADS = [["pprof", "pprof", "pb.gz"], ["Folded stacks", "folded", "folded"], ["HTML report", "html", "html"]];
const MOST_VALUES = 100;

// A menu opens under its button, and any of its own buttons closes it.
function setUpMenu(id, onOpen) {
  const menu = byId(id);
  menu.addEventListener("beforetoggle", ({ newState }) => {
    if (newState !== "open") return;
    const { left, bottom } = document.querySelector(`[popovertarget="${id}"]`).getBoundingClientRect();
    const room = document.documentElement.clientWidth - parseFloat(getComputedStyle(menu).width) - 8;
    menu.style.left = `${scrollX + Math.max(8, Math.min(left, room))}px`;
    menu.style.top = `${scrollY + bottom + 4}px`;
    onOpen?.();
  });
  menu.addEventListener("keydown", (event) => event.stopPropagation());
  menu.addEventListener("click", ({ target }) => target.closest("button[type=button]") && menu.hidePopover(), true);
}

// The menu of the values that a key has in the selection.
class FilterMenu {
  constructor(page) {
    this.page = page;
    this.task = new Task(byId("values"));
    this.values = [];
    setUpMenu("filter-menu", () => {
      const { source, state } = page;
      const keys = [...source.keys()].map(([key, { title }]) => [key, title]);
      fillSelect(byId("filter-key"), keys, byId("filter-key").value || source.grouping(state) || page.timeline.chart.series?.key || "app");
      this.load();
    });
    byId("filter-key").onchange = () => this.load();
    byId("filter-text").oninput = () => this.render();
    onKeys(byId("filter-text"), {
      Enter: () => byId("values").querySelector("button:enabled")?.click(),
      ArrowDown: () => byId("values").querySelector("button:enabled")?.focus(),
    });
    onKeys(byId("values"), {
      ArrowDown: ({ target }) => target.nextElementSibling?.focus(),
      ArrowUp: ({ target }) => (target.previousElementSibling ?? byId("filter-text")).focus(),
    });
  }

  // Values of one key are alternatives, so the list ignores those that are chosen.
  load() {
    const { source, state } = this.page;
    const key = byId("filter-key").value;
    const filters = filtersBut(state.filters, source.keys().get(key).filter);
    byId("filter-text").value = "";
    byId("values").replaceChildren(element("p", "faint", "Loading…"));
    this.values = null;
    this.task.cancel();
    this.task.run(key, (signal) => source.values({ ...state, filters }, key, signal), (values, error) => {
      this.values = values;
      if (error) byId("values").replaceChildren(element("p", "faint", asSentence(error.message)));
      this.render();
    });
  }

  render() {
    if (!this.values) return;
    const { page } = this;
    const text = byId("filter-text").value.trim().toLowerCase();
    const values = this.values.filter(({ name, filter }) => filter && name.toLowerCase().includes(text));
    const items = values.slice(0, MOST_VALUES).map(({ name, filter, value, part }) => {
      const isChosen = page.state.filters.includes(filter);
      const item = button(element("span", "", name), () => (isChosen ? page.removeFilter(filter) : page.addFilter(filter)), "pair");
      item.append(element("span", "faint", formatShare(part)));
      item.title = value;
      item.setAttribute("aria-pressed", isChosen);
      item.style.setProperty("--part", formatShare(part));
      return item;
    });
    if (values.length > MOST_VALUES) items.push(element("p", "faint", `Type to find the other ${formatCount(values.length - MOST_VALUES)}.`));
    if (!values.length) items.push(element("p", "faint", `The selection has no ${text ? "such value" : "values of this key"}.`));
    byId("values").replaceChildren(...items);
  }
}

class Toolbar {
  constructor(page) {
    this.page = page;
    this.source = page.source;
    new FilterMenu(page);
    this.listenToTime();
    this.listenToMenus();
    byId("frames").onchange = ({ target }) => page.set({ frames: target.value, zoom: null });
    byId("host").onchange = ({ target }) => this.chooseOrigin("host:", target.value);
    byId("session").onchange = ({ target }) => this.chooseOrigin("session:", target.value);
    onKeys(document.body, {
      "[": () => this.shift(-1),
      "]": () => this.shift(1),
      "-": () => this.zoomOut(),
      l: () => byId("live").click(),
    });
  }

  get length() {
    return this.page.state.range.to - this.page.state.range.from;
  }

  listenToTime() {
    const { page } = this;
    const [from, to] = [byId("time-from"), byId("time-to")];
    byId("earlier").onclick = () => this.shift(-1);
    byId("later").onclick = () => this.shift(1);
    byId("zoom-out").onclick = () => this.zoomOut();
    byId("live").onclick = () => this.toggleLive();
    byId("presets").append(
      ...PRESETS.map(([title, length]) => button(`Last ${title}`, () => this.showLatest(length))),
      button("Everything", () => this.showLatest(Infinity)),
    );
    setUpMenu("time-menu", () => {
      from.value = formatTime(page.state.range.from).replace(" ", "T");
      to.value = formatTime(page.state.range.to).replace(" ", "T");
      to.setCustomValidity("");
    });
    const typed = () => ({ from: Date.parse(from.value), to: Date.parse(to.value) });
    byId("time-form").oninput = () => to.setCustomValidity(typed().from < typed().to ? "" : "The end must be after the start.");
    byId("time-form").onsubmit = (event) => {
      event.preventDefault();
      byId("time-menu").hidePopover();
      page.setRange(typed());
    };
  }

  listenToMenus() {
    const { page } = this;
    const earlier = (by) => page.setBaseline({ from: page.state.range.from - by, to: page.state.range.to - by });
    setUpMenu("compare-menu");
    byId("baselines").append(
      button("The time just before", () => earlier(this.length)),
      button("A day earlier", () => earlier(DAY)),
      button("A week earlier", () => earlier(7 * DAY)),
      button("What I choose next: keep this as the baseline", () => page.setBaseline(page.state.range)),
    );
    setUpMenu("download-menu");
    byId("download-menu").append(...DOWNLOADS.map(([title, ...kind]) => button(title, () => this.download(...kind))));
  }

  toggleLive() {
    const { live, range: { to } } = this.page.state;
    this.page.set(live ? { live: false } : { live: true, range: { from: to - Math.max(this.length, MINUTE), to } });
  }

  // A live view keeps its length even while the recording is shorter.
  async showLatest(length) {
    const { page, source } = this;
    if (!(await page.refresh())) return;
    const isFixed = page.state.live && length < Infinity;
    page.set({ range: isFixed ? { from: source.present - length, to: source.present } : source.latest(length) });
  }

  // Gives a range of that length that ends at `to`, but not in the future.
  async ending(to, length) {
    if (to > this.source.present) await this.page.refresh();
    const end = Math.min(Math.round(to / SECOND) * SECOND, Math.max(this.source.present, this.page.state.range.to));
    return { from: Math.max(end - length, SECOND), to: end };
  }

  async shift(direction) {
    this.page.setRange(await this.ending(this.page.state.range.to + direction * this.length, this.length));
  }

  async zoomOut() {
    const { page, source, length } = this;
    const { to } = page.state.range;
    page.set({ range: await this.ending(Math.min(to + length, Math.max(source.extent.to, to)), 3 * length) });
  }

  // Another host or saved profile may cover other times.
  async chooseOrigin(prefix, name) {
    const { page, source } = this;
    const filters = [...filtersBut(page.state.filters, prefix), ...(name ? [prefix + name] : [])];
    if (!(await page.refresh({ filters }))) return;
    const { from, to } = page.state.range;
    const overlaps = from < source.extent.to && to > source.extent.from;
    page.setFilters(filters, overlaps ? {} : { range: null, live: false });
  }

  async download(format, ending) {
    const { state } = this.page;
    const name = `${this.source.event(state)}-${formatTime(state.range.from)}`.replace(/[^\w-]+/g, "-");
    toast("Preparing the download…", HOUR);
    try {
      const href = URL.createObjectURL(await this.source.download(state, format));
      Object.assign(element("a"), { href, download: `${name}.${ending}` }).click();
      setTimeout(() => URL.revokeObjectURL(href), MINUTE);
      toast(`Downloaded ${name}.${ending}.`);
    } catch (error) {
      toast(`The download failed: ${error.message}`, 8 * SECOND);
    }
  }

  renderOrigin(id, prefix, names, otherwise) {
    const chosen = filtersOf(this.page.state.filters, prefix)[0]?.slice(prefix.length) ?? "";
    fillSelect(byId(id), [["", otherwise], ...names.map((name) => [name, name])], chosen);
  }

  render() {
    const { page, source } = this;
    const { state } = page;
    const { hosts, saved, recording } = source.info;
    refill(byId("events"), [...source.units.keys()].map((event) => {
      const tab = withKey(button(eventTitle(event), () => page.set({ event })), event);
      tab.title = event;
      tab.setAttribute("aria-pressed", event === source.event(state));
      return tab;
    }));
    this.renderOrigin("host", "host:", hosts, `All ${hosts.length} hosts`);
    this.renderOrigin("session", "session:", saved, "Current profile");
    byId("host").hidden = hosts.length < 2;
    byId("session").hidden = !saved.length;
    byId("range").textContent = state.live ? `Last ${formatDuration(this.length)}` : formatRange(state.range);
    byId("live").setAttribute("aria-pressed", state.live);
    byId("live").title = recording ? "Follow the recording (l)" : "Nothing is recording now; follow the present anyway (l)";
    byId("frames").value = state.frames;
    refill(byId("filters"), state.filters.map((filter) => {
      const chip = withKey(button(element("span", "name", filter), () => page.removeFilter(filter), "chip"), filter);
      return Object.assign(chip, { title: `Remove the filter ${filter}` });
    }));
  }
}
