// What a search finds, and the box that takes it.

const SEARCH_HINT = "Type part of a name, a regular expression such as ^get|put, or a library.";

function regularExpression(source) {
  try {
    return new RegExp(source, "i");
  } catch {
    return null;
  }
}

// Gives the ways to read a search, the likeliest first. Names are full of brackets and dots, so the
// text is taken as it stands before it is tried as a regular expression.
function readingsOf(text) {
  const lower = text.toLowerCase();
  const inImage = (part) => ({ path, kind }) => kind !== "program" && path.toLowerCase().includes(part);
  if (lower.startsWith("image:")) return [["images", inImage(lower.slice(6))]];
  const inSlashes = /^\/.+\/$/.test(text);
  const pattern = regularExpression(inSlashes ? text.slice(1, -1) : text);
  const asPattern = pattern ? [["regular expression", ({ label }) => pattern.test(label)]] : [];
  if (inSlashes) return asPattern;
  const isLibrary = (image) => /^\[|\.so\b/.test(image) && image.startsWith(lower) && /^($|[-.])/.test(image.slice(lower.length));
  return [
    ["", ({ label, image }) => label.toLowerCase().includes(lower) || isLibrary(baseName(image).toLowerCase())],
    ...asPattern,
    ["images", inImage(lower)],
  ];
}

// Gives null for no search. Otherwise `frames` marks what matches, and `covered` the nodes that
// have a match in their stack. A search that finds nothing has a `problem`.
function search(profile, text) {
  if (!text) return null;
  const readings = readingsOf(text);
  const frames = new Uint8Array(profile.frames.length);
  for (const [reading, test] of readings) {
    for (let id = 1; id < frames.length; id++) frames[id] = test(profile.frames[id]) ? 1 : 0;
    if (frames.includes(1)) return { frames, reading, covered: profile.cover(frames) };
  }
  const problem = readings.length ? `No match. ${SEARCH_HINT}` : "Not a regular expression.";
  return { frames, problem, covered: new Uint8Array(profile.size) };
}

function matchedWeight({ covered }, side) {
  let weight = 0;
  for (let node = 1; side && node < covered.length; node++) if (covered[node]) weight += side.own[node];
  return weight;
}

class SearchBox {
  constructor(page) {
    this.page = page;
    this.input = byId("search");
    this.input.title = SEARCH_HINT;
    // The chosen function would keep the panel on something that the table no longer lists.
    this.input.oninput = () => page.set({ search: this.input.value, chosen: null }, "search");
    onKeys(this.input, {
      Enter: ({ shiftKey }) => this.step(shiftKey ? -1 : 1),
      ArrowDown: () => page.functions.focus(),
      Escape: () => {
        page.set({ search: "" });
        page.flame.focus();
      },
    });
    byId("previous-match").onclick = () => this.step(-1);
    byId("next-match").onclick = () => this.step(1);
  }

  focus() {
    this.input.focus();
    this.input.select();
  }

  // Visits the matches from the widest on.
  step(by) {
    const { page } = this;
    if (!page.found || !page.tree) return;
    if (!matchedWeight(page.found, page.drawn)) {
      const other = page.drawn === page.now ? page.before : page.now;
      if (!matchedWeight(page.found, other)) return;
      page.set({ swapped: !page.state.swapped });
    }
    if (!this.tour) {
      const stops = page.tree.matches(page.found, page.drawn).sort((a, b) => b.weight - a.weight);
      this.tour = { stops, at: by > 0 ? -1 : 0, basis: this.basis() };
    }
    const { stops } = this.tour;
    this.tour.at = (this.tour.at + by + stops.length) % stops.length;
    page.flame.reveal(stops[this.tour.at].open());
    this.render();
  }

  basis() {
    return [this.page.found, this.page.tree, this.page.drawn];
  }

  summary() {
    const { found, now, before, comparison } = this.page;
    if (!found || !now) return "";
    if (found.problem) return found.problem;
    const [weight, oldWeight] = [matchedWeight(found, now), matchedWeight(found, before)];
    if (!weight && !oldWeight) return "No match in this range of time.";
    const text = (side, weight) => comparison.formatWhole(comparison.value(side, weight));
    const parts = [`${text(now, weight)} match${before ? `, was ${text(before, oldWeight)}` : ""}`, found.reading];
    if (this.tour) parts.push(`${formatCount(this.tour.at + 1)} of ${formatCount(this.tour.stops.length)}`);
    return parts.filter(Boolean).join(" · ");
  }

  render() {
    const { state, found } = this.page;
    if (this.input.value !== state.search) this.input.value = state.search;
    if (this.tour?.basis.some((part, i) => part !== this.basis()[i])) this.tour = null;
    byId("matched").textContent = this.summary();
    byId("previous-match").disabled = byId("next-match").disabled = !found || Boolean(found.problem);
  }
}
