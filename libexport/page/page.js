// The page ties its parts together. A control only ever calls set() with a change of the state; the
// page then asks its source for what is missing, derives the rest, and has each part render itself.

// A live view waits at least this long, and spends at most a fifth of the time on queries.
const LIVE_PAUSE = 2 * SECOND;

// Gives a function that calls `derive` only when its arguments differ from the last ones.
function remembered(derive) {
  let last, result;
  return (...inputs) => {
    if (!last || inputs.some((input, i) => input !== last[i])) [last, result] = [inputs, derive(...inputs)];
    return result;
  };
}

function weightWithout(side, other, leavesFirst) {
  const drawn = leavesFirst ? other.own : other.under;
  let weight = 0;
  for (let node = 1; node < drawn.length; node++) if (!drawn[node]) weight += side.own[node];
  return weight;
}

class Page {
  derive = {
    comparison: remembered((profile, now, before, absolute) => new Comparison(profile.measure, now, before, absolute)),
    tree: remembered((profile, now, before, leaves) => new (leaves ? LeafTree : CallTree)(profile, now, before)),
    zoomed: remembered((tree, address) => tree.find(address)),
    visible: remembered((tree, box) => {
      const within = (side) => side && (box.parent ? tree.within(box, side) : side);
      return { now: within(tree.now), before: within(tree.before) };
    }),
    unseen: remembered(weightWithout),
    found: remembered(search),
    chosen: remembered((profile, choice) => (choice ? profile.find(choice) : 0)),
  };

  constructor(source, state) {
    this.source = source;
    this.task = new Task(byId("view"));
    this.address = new Address((state) => this.show(state));
    this.header = new Header(this);
    this.toolbar = source.isServer ? new Toolbar(this) : null;
    this.timeline = new Timeline(this);
    this.search = new SearchBox(this);
    this.flame = new Flame(this);
    this.functions = new FunctionTable(this);
    this.details = new Details(this);
    this.listen();
    this.show(state);
    if (source.isServer && source.info.first !== null) this.address.replace(this.state);
  }

  listen() {
    onKeys(document.body, {
      "/": () => this.search.focus(),
      n: () => this.search.step(1),
      N: () => this.search.step(-1),
      t: () => this.timeline.canvas.focus(),
      g: () => this.flame.canvas.focus(),
      f: () => this.functions.focus(),
      b: () => this.toggleBaseline(),
      w: () => this.swap(),
      u: () => this.turn(!this.state.leaves),
      c: () => this.details.copyName(),
      Escape: () => this.escape(),
    });
    const render = () => this.render();
    new ResizeObserver(() => requestAnimationFrame(render)).observe(this.timeline.canvas);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", render);
    addEventListener("scroll", hideTip);
    document.addEventListener("visibilitychange", () => this.state.live && this.follow());
  }

  // Changes of one `action` in a row are one step for the Back button.
  set(changes, action) {
    this.show({ ...this.state, ...changes });
    this.address.push(this.state, action);
  }

  show(state) {
    const wasLive = this.state?.live;
    this.state = this.source.complete(state);
    const loading = this.load();
    this.render();
    if (this.state.live && !wasLive) this.follow();
    return loading;
  }

  load() {
    const { source, state } = this;
    const view = this.task.run(source.viewKey(state), (signal) => source.view(state, signal), (view, error) => {
      Object.assign(this, { profile: null, now: null, before: null, notices: null, error }, view);
      this.render();
    });
    return Promise.all([view, this.timeline.load()]);
  }

  // Asks the server what it has by now. Gives whether it answered.
  async refresh(state = this.state) {
    try {
      await this.source.refresh(state);
      return true;
    } catch (error) {
      toast(asSentence(error.message), 6 * SECOND);
      return false;
    }
  }

  async reload() {
    const wasEmpty = this.source.info.first === null;
    if (!(await this.refresh())) return;
    this.source.kept.clear();
    for (const task of [this.task, this.timeline.task, this.details.chartTask, this.details.linesTask]) task.cancel();
    this.show(wasEmpty ? { ...this.state, range: null } : this.state);
  }

  // Moves the range to the present for as long as the view is live and can be seen.
  async follow() {
    if (this.isFollowing) return;
    this.isFollowing = true;
    while (this.state.live && !document.hidden) {
      const start = performance.now();
      if (!this.timeline.brush && (await this.refresh()) && this.state.live) {
        await this.show(this.state);
        this.address.replace(this.state);
      }
      await new Promise((done) => setTimeout(done, Math.max(LIVE_PAUSE, 4 * (performance.now() - start))));
    }
    this.isFollowing = false;
  }

  setRange(range) {
    this.set({ range, live: false });
  }

  setBaseline(baseline) {
    this.set({ baseline, baselineFilters: this.state.filters, swapped: false });
  }

  toggleBaseline() {
    const { source, state } = this;
    const hasOldSide = Boolean(source.info.old);
    if (this.before || state.baseline) this.set({ baseline: null, baselineFilters: [], alone: hasOldSide, swapped: false, absolute: null });
    else if (hasOldSide) this.set({ alone: false });
    else this.setBaseline(state.range ?? source.extent);
  }

  swap() {
    if (this.before) this.set({ swapped: !this.state.swapped });
  }

  turn(leaves) {
    if (leaves !== this.state.leaves) this.set({ leaves, zoom: null });
  }

  // Where two times of the same selection are compared, a filter narrows both.
  setFilters(filters, changes) {
    const { range, baseline, baselineFilters, filters: old } = this.state;
    const isSame = (a, b) => JSON.stringify(a) === JSON.stringify(b);
    const both = baseline && !isSame(baseline, range) && isSame(baselineFilters, old);
    this.set({ filters, ...(both && { baselineFilters: filters }), ...changes });
  }

  addFilter(filter) {
    this.setFilters([...new Set([...this.state.filters, filter])]);
  }

  removeFilter(filter) {
    this.setFilters(this.state.filters.filter((other) => other !== filter));
  }

  // Undoes one thing, in the order that the footer gives.
  escape() {
    const { search, zoom, chosen, range } = this.state;
    if (search) this.set({ search: "" });
    else if (zoom) this.set({ zoom: null });
    else if (chosen) this.set({ chosen: null });
    else if (range && !this.source.isServer) this.setRange(null);
    else if (this.before || this.state.baseline) this.toggleBaseline();
  }

  // These give what the state holds for a box and for a frame.
  zoomFor(box) {
    return box.parent && { address: this.tree.address(box), label: this.profile.frames[box.frame].label };
  }

  choiceFor(frame) {
    const { name, label, image, kind } = this.profile.frames[frame];
    return kind === "program" ? null : { name, label, image };
  }

  // `drawn` is the side that gives the graph its widths, and `visible` the counts under the zoom.
  deriveAll() {
    const { profile, now, before, state, derive } = this;
    Object.assign(this, { tree: null, zoomed: null, found: null, chosen: 0 });
    if (!profile) return;
    this.drawn = state.swapped && before ? before : now;
    this.comparison = derive.comparison(profile, now, before, Boolean(state.absolute));
    this.found = derive.found(profile, state.search.trim());
    if (!now.all && !before?.all) return;
    this.tree = derive.tree(profile, now, before, state.leaves);
    this.zoomed = derive.zoomed(this.tree, state.zoom?.address);
    if (!this.zoomed) return;
    const visible = (this.visible = derive.visible(this.tree, this.zoomed));
    const [other, whole] = this.drawn === now ? [visible.before, before] : [visible.now, now];
    this.unseen = before ? share(derive.unseen(other, this.drawn, state.leaves), whole.all) : 0;
    this.chosen = derive.chosen(profile, state.chosen);
  }

  // Gives why there is no graph, and the remedies.
  explain() {
    const { source, state, error, profile, tree, zoomed } = this;
    const again = ["Try again", () => this.reload()];
    if (zoomed) return [""];
    if (tree) return [`Nothing was sampled in ${state.zoom.label} here. Choose another time, or zoom out.`, [["Reset zoom", () => this.set({ zoom: null })]]];
    if (profile) return ["Nothing was sampled in this range of time.", [["Whole time", () => this.setRange(null)]]];
    if (!error) return ["Reading the profile…"];
    if (source.info.first === null) return ["Nothing has been recorded yet. Start the recorder with: sudo oprofiled --callgraph", [again]];
    const remedies = [
      state.baseline && ["Stop comparing", () => this.toggleBaseline()],
      state.filters.length && ["Remove the filters", () => this.setFilters([])],
      state.event && error.isEmpty && ["Show the first event", () => this.set({ event: "" })],
      ["Show the latest hour", () => this.toolbar.showLatest(HOUR)],
      !error.isEmpty && again,
    ];
    return [asSentence(error.message), remedies.filter(Boolean)];
  }

  render() {
    this.deriveAll();
    document.body.classList.toggle("live", this.state.live);
    byId("graph").hidden = byId("tables").hidden = !this.zoomed;
    showMessage(byId("message"), ...this.explain());
    for (const part of [this.header, this.toolbar, this.timeline, this.search, this.flame]) part?.render();
    if (!this.zoomed) return this.details.drop();
    this.functions.render();
    this.details.render();
  }
}

async function openSource(state) {
  if (!byId("served")) return FileSource.open(byId("profile"));
  const source = new ServerSource();
  await source.refresh(state);
  return source;
}

addEventListener("DOMContentLoaded", async () => {
  const isServed = Boolean(byId("served"));
  const state = parseState(location.hash);
  document.body.classList.add(isServed ? "server" : "file");
  let source;
  try {
    source = await openSource(state);
  } catch (error) {
    const damage = `This report cannot be shown: the file is cut short, or the browser too old (${error.message}).`;
    const remedies = [["Try again", () => location.reload()], ["Start afresh", () => location.assign(location.pathname)]];
    return showMessage(byId("starting"), isServed ? asSentence(error.message) : damage, isServed ? remedies : []);
  }
  byId("starting").hidden = true;
  document.body.classList.remove("starting");
  new Page(source, state);
});
