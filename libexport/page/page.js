// What is selected, and the controls that change it.

const KIND_LEGEND = {
  user: "native", interpreted: "interpreted", jit: "generated", kernel: "kernel", unknown: "unknown",
};
const CHANGE_LEGEND = { more: "larger share than in the baseline", less: "smaller share" };

// Text, or a /regular expression/. Either ignores case.
function matcherFor(text) {
  if (/^\/.+\/$/.test(text)) {
    const pattern = new RegExp(text.slice(1, -1), "i");
    return (name) => pattern.test(name);
  }
  const lower = text.toLowerCase();
  return (name) => name.toLowerCase().includes(lower);
}

class Page {
  constructor(profile) {
    const { buckets, differential } = profile.info;
    this.profile = profile;
    this.from = 0;
    this.to = buckets;
    this.current = profile.count(0, buckets);
    this.oldSide = differential ? profile.count(buckets, buckets + 1) : null;
    this.baseline = this.oldSide;
    this.swapped = false;
    this.chosen = 0; // a frame; 0 for none
    this.matches = null; // by frame
    this.matchedNodes = [];
    this.flame = new Flame(this);
    this.timeline = new Timeline(this);
    this.tables = new Tables(this);
    if (differential) this.tables.sort = "Δ Self";
    this.describeOrigin();
    this.listen();
    this.update();
  }

  // The counts that give the flame graph its widths.
  get drawn() {
    return this.swapped && this.baseline ? this.baseline : this.current;
  }

  describeOrigin() {
    const { hosts, event, stacks, lost } = this.profile.info;
    const names = [...new Set(hosts)].filter(Boolean);
    const where = names.length > 3 ? `${names.length} hosts` : names.join(", ");
    document.title = where ? `${event} on ${where}` : event;
    byId("origin").textContent = `${document.title}. Times are in your time zone.`;
    this.caveats = lost ? ` · ${formatCount(lost)} lost` : "";
    if (!stacks) this.caveats += " · no call stacks: record with operf -g or oprofiled --callgraph";
  }

  listen() {
    const search = byId("search");
    search.addEventListener("input", () => this.search());
    onKeys(search, {
      Enter: () => this.nextMatch(),
      Escape: () => {
        search.value = "";
        this.search();
        this.flame.view.focus();
      },
    });
    byId("reset-zoom").addEventListener("click", () => this.zoomTo(0));
    byId("reset-range").addEventListener("click", () => this.setRange(0, this.profile.info.buckets));
    byId("baseline").addEventListener("click", () => this.toggleBaseline());
    byId("swap").addEventListener("click", () => this.swap());
    onKeys(document.body, {
      "/": () => (search.focus(), search.select()),
      n: () => this.nextMatch(),
      t: () => this.timeline.canvas.focus(),
      g: () => this.flame.view.focus(),
      f: () => this.tables.table.tBodies[0].rows[0]?.focus(),
      b: () => this.toggleBaseline(),
      w: () => this.swap(),
      Escape: () => this.zoomTo(0),
    });
    const redraw = () => (this.flame.layOut(), this.timeline.paint());
    addEventListener("resize", redraw);
    new ResizeObserver(() => requestAnimationFrame(redraw)).observe(this.timeline.canvas);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
  }

  setRange(from, to) {
    if (from === this.from && to === this.to) return;
    this.from = from;
    this.to = to;
    this.current = this.profile.count(from, to);
    this.update();
  }

  toggleBaseline() {
    this.baseline = this.baseline ? null : (this.oldSide ?? this.current);
    this.swapped = false;
    this.update();
  }

  swap() {
    this.swapped = !this.swapped && Boolean(this.baseline);
    this.update();
  }

  zoomTo(node) {
    this.flame.zoom = node;
    this.flame.layOut();
    this.flame.moveTo(node);
    this.updateControls();
  }

  choose(frame) {
    this.chosen = frame;
    this.tables.listNeighbours();
    this.flame.paint();
  }

  search() {
    const text = byId("search").value.trim();
    this.matches = null;
    this.badPattern = false;
    try {
      const test = text && matcherFor(text);
      if (test) this.matches = Uint8Array.from(this.profile.frames, ({ name }, id) => id && test(name));
    } catch {
      this.badPattern = true;
    }
    this.matchedNodes = this.matches ? this.profile.outermostMatches(this.matches) : [];
    this.update();
  }

  // Visits the matches from the widest on, and zooms to one that cannot be seen.
  nextMatch() {
    const { under } = this.drawn;
    const nodes = this.matchedNodes.filter((node) => under[node]);
    if (!nodes.length) return;
    nodes.sort((a, b) => under[b] - under[a]);
    const node = nodes[(nodes.indexOf(this.flame.cursor) + 1) % nodes.length];
    if (this.flame.shows(node)) this.flame.moveTo(node);
    else this.zoomTo(node);
    this.flame.view.focus();
  }

  describe(node) {
    const { name, image } = this.profile.frames[this.profile.frame[node]];
    const { current, baseline } = this;
    const of = (counts) => share(counts.under[node], counts.all);
    let text = `${formatShare(of(current))} · ${formatCount(current.under[node])} ${this.profile.info.unit}`;
    if (baseline) {
      text += ` · was ${formatShare(of(baseline))} (${formatChange(of(current) - of(baseline))})`;
    }
    byId("detail").textContent = `${text} · ${name}${image && image !== name ? ` in ${image}` : ""}`;
  }

  updateControls() {
    const { baseline, oldSide } = this;
    byId("reset-zoom").disabled = !this.flame.zoom;
    byId("reset-range").disabled = this.to - this.from === this.profile.info.buckets;
    const offer = oldSide ? "Compare with the old side" : "Set as baseline";
    byId("baseline").textContent = baseline ? "Stop comparing" : offer;
    byId("swap").hidden = !baseline;
    byId("swap").textContent = this.swapped ? "Widths: baseline" : "Widths: selection";
    const legend = Object.entries(baseline ? CHANGE_LEGEND : KIND_LEGEND);
    if (this.matches) legend.push(["match", "match"]);
    byId("legend").replaceChildren(
      ...legend.map(([colour, text]) => withSwatch(element("li", text), colour)),
    );
  }

  updateSummary() {
    const { current, baseline, drawn } = this;
    const { unit, event } = this.profile.info;
    let text = `${formatCount(current.all)} ${unit} of ${event}`;
    text += ` · ${this.timeline.describe(current)}`;
    if (baseline) text += ` · baseline: ${formatCount(baseline.all)} ${unit}`;
    byId("summary").textContent = text + this.caveats;
    const matched = this.matchedNodes.reduce((sum, node) => sum + drawn.under[node], 0);
    const found = this.matches ? `${formatShare(share(matched, drawn.all))} match` : "";
    byId("matched").textContent = this.badPattern ? "Not a regular expression" : found;
  }

  update() {
    this.updateSummary();
    this.tables.list();
    this.timeline.paint();
    this.flame.layOut();
    this.updateControls();
    this.describe(this.flame.cursor);
  }
}

addEventListener("DOMContentLoaded", async () => {
  try {
    const data = byId("profile");
    new Page(new Profile(await inflate(data.textContent)));
    data.remove();
    document.body.setAttribute("aria-busy", false);
  } catch (error) {
    byId("summary").textContent =
      `This report cannot be shown: the file is cut short, or the browser too old (${error.message}).`;
  }
});
