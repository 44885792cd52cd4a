// The page has one of two sources: the profile inside an HTML report, here, or server.js. Both have:
//
//   isServer                      whether it can be asked for other times, events and filters
//   complete(state)               the state with its defaults filled in
//   view(state, signal)           the `profile`, its sides `now` and `before`, and `notices`
//   series(state, width, signal)  the timeline, as chart.js describes it
//   seriesOfFunction(state, about, signal, {profile, frame, width})
//   viewKey(state), seriesKey(state)   texts that change whenever those answers would
//   groupings(), grouping(state)  what the timeline can be stacked by, and what it is

class FileSource {
  isServer = false;

  static async open(script) {
    const text = atob(script.textContent);
    const bytes = new Uint8Array(text.length);
    for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
    script.remove();
    return new FileSource(await readProfile(new Blob([bytes]).stream()));
  }

  constructor(profile) {
    const { start, step, steps, recorded, new: { first, last } } = (this.info = profile.info);
    this.profile = profile;
    this.extent = { from: first, to: last };
    const edge = (i) => (i < steps ? clamp(start + i * step, first, last) : last);
    this.bars = Array.from({ length: steps }, (_, i) => ({ from: edge(i), to: edge(i + 1), duration: recorded[i] }));
  }

  complete(state) {
    const isWhole = state.range?.from <= this.extent.from && state.range?.to >= this.extent.to;
    const absolute = state.absolute ?? this.info.absolute;
    return { ...state, range: isWhole ? null : state.range, absolute, live: false, filters: [], baselineFilters: [] };
  }

  side(range) {
    const isChosen = ({ from, to }) => to > range.from && from < range.to;
    const [first, end] = [this.bars.findIndex(isChosen), this.bars.findLastIndex(isChosen) + 1];
    const duration = sum(this.bars.filter(isChosen).map(({ duration }) => duration));
    const times = end ? { first: this.bars[first].from, last: this.bars[end - 1].to } : { first: range.from, last: range.to };
    return makeSide(this.profile, first, end, { ...this.info.new, ...times, duration });
  }

  viewKey({ range, baseline, alone }) {
    return JSON.stringify([range, baseline, alone]);
  }

  async view({ range, baseline, alone }) {
    const { profile, info: { old, steps, notices } } = this;
    const oldSide = () => (old && !alone ? makeSide(profile, steps, steps + 1, old) : null);
    return { profile, notices, now: this.side(range ?? this.extent), before: baseline ? this.side(baseline) : oldSide() };
  }

  groupings() {
    return [["kind", "kind of code"], ["root", "program or group"]];
  }

  grouping({ by }) {
    const { firstChild, nextSibling } = this.profile;
    return by === "kind" || by === "root" ? by : nextSibling[firstChild[0]] ? "root" : "kind";
  }

  seriesKey(state) {
    return this.grouping(state);
  }

  // `groupOfNode` has a place in `groups` for each node, or -1.
  seriesOf(groups, groupOfNode) {
    const isRecorded = (_, bar) => this.bars[bar].duration > 0;
    const rows = this.profile.overTime(groupOfNode, groups.length);
    return {
      ...this.extent,
      start: this.info.start,
      step: this.info.step,
      measure: this.profile.measure,
      bars: this.bars.filter(isRecorded),
      groups: groups.map((group, i) => ({ ...group, weights: rows[i].filter(isRecorded) })),
    };
  }

  async series(state) {
    const { size, parent, frame, frames } = this.profile;
    const groupOfNode = new Int32Array(size);
    const groups = [];
    if (this.grouping(state) === "kind") {
      groups.push(...[...KIND_TITLES].map(([colour, name]) => ({ name, colour })));
      const places = frames.map(({ kind }) => groups.findIndex(({ colour }) => colour === kind));
      for (let node = 1; node < size; node++) groupOfNode[node] = places[frame[node]];
    } else {
      for (let node = 1; node < size; node++) {
        groupOfNode[node] = parent[node] ? groupOfNode[parent[node]] : groups.push({ name: frames[frame[node]].label }) - 1;
      }
    }
    return this.seriesOf(groups, groupOfNode);
  }

  async seriesOfFunction(state, about, signal, { profile, frame }) {
    const marked = new Uint8Array(profile.frames.length);
    marked[frame] = 1;
    const groupOfNode = Int32Array.from(profile.cover(marked), (covered, node) =>
      covered ? Number(profile.frame[node] !== frame) : -1);
    const groups = [{ name: "self", colour: "series-0" }, { name: "callees", colour: "user" }];
    return { ...this.seriesOf(groups, groupOfNode), title: `Over time, in ${profile.measure.rateUnit}` };
  }
}
