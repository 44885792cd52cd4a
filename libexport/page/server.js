// The source that asks opserve; file.js says what a source has. Its addresses are relative, so that
// it also works behind a proxy.

const BAR_WIDTH = 7;
const ANSWERS_KEPT = 8;
const NANOSECONDS = 1e6; // in a millisecond

// What samples can be grouped by. Each has a title, and the specification that selects one value.
const KEYS = new Map([
  ["container", { title: "container", filter: "container:" }],
  ["app", { title: "program", filter: "image:" }],
  ["comm", { title: "thread name", filter: "comm:" }],
  ["tgid", { title: "process id", filter: "tgid:", isVast: true }],
  ["tid", { title: "thread id", filter: "tid:", isVast: true }],
  ["image", { title: "image", filter: "lib-image:" }],
  ["symbol", { title: "function", filter: "stack:", isVast: true }],
  ["state", { title: "state", filter: "state:" }],
  ["cgroup", { title: "cgroup", filter: "cgroup:" }],
  ["cpu", { title: "CPU", filter: "cpu:" }],
  ["host", { title: "host", filter: "host:" }],
]);
// With these, the server names functions as the flame graph does.
const AS_DRAWN = [["inline", ""], ["demangle", "plain"]];

// A filter's value is a name as it stands, where a specification has a list of globs.
const escapeName = (name) => name.replace(/[\\*?[,]/g, "\\$&");
const specs = (words) => words.map((word) => ["spec", word]);
const bounds = ({ from, to }) => [`since:@${from / SECOND}`, `until:@${to / SECOND}`];
const filtersOf = (filters, prefix) => filters.filter((filter) => filter.startsWith(prefix));
const filtersBut = (filters, prefix) => filters.filter((filter) => !filter.startsWith(prefix));

// The server words its errors for a command line. The page has a range, and local times.
const inPageWords = (message) => message
  .replace(/(with )?--since \S+ and --until [\w:+-]+/, "in this range")
  .replace(/(\d{4}-\d\d-\d\dT[\d:]{8}[-+]\d\d)(\d\d)/g, (_, time, minutes) => formatTime(Date.parse(`${time}:${minutes}`)));

class ServerError extends Error {
  constructor(message, status) {
    super(inPageWords(message));
    this.isEmpty = status === 404;
  }
}

class ServerSource {
  isServer = true;
  kept = new Map(); // the latest answers about the past, which make Back and Forward instant

  // Gives a kept answer, or else asks for it. The last seconds may still be on their way to the disk.
  async remember(key, { range, baseline }, ask) {
    const isPast = Math.max(range.to, baseline?.to ?? 0) < this.present - 5 * SECOND;
    const answer = this.kept.get(key) ?? (await ask());
    this.kept.delete(key);
    if (isPast) this.kept.set(key, answer);
    if (this.kept.size > ANSWERS_KEPT) this.kept.delete(this.kept.keys().next().value);
    return answer;
  }

  async get(path, parameters, signal) {
    const headers = { Authorization: `Bearer ${localStorage.getItem("opserve-token")}` };
    const response = await fetch(`api/v1/${path}?${new URLSearchParams(parameters)}`, { headers, signal }).catch(() => {
      throw new ServerError("the server does not answer; check that opserve still runs, and that any tunnel to it is open");
    });
    if (response.status === 401) location.reload(); // the server then asks for its new token
    if (response.ok) return response;
    const answer = await response.json().catch(() => null);
    throw new ServerError(answer?.error ?? `the server answered with the status ${response.status}`, response.status);
  }

  // A report of no samples is null.
  async report(parameters, signal) {
    try {
      return await (await this.get("report", [...parameters, ["format", "json"]], signal)).json();
    } catch (error) {
      if (error.isEmpty) return null;
      throw error;
    }
  }

  // Learns what the sessions hold by now.
  async refresh({ filters }) {
    const chosen = [...filtersOf(filters, "session:"), ...filtersOf(filters, "host:")];
    const info = (this.info = await (await this.get("sessions", specs(chosen.map(escapeName)))).json());
    const seconds = (nanoseconds, round) => round(nanoseconds / NANOSECONDS / SECOND) * SECOND;
    this.present = seconds(info.now, Math.floor);
    const to = info.recording || info.last === null ? this.present : seconds(info.last, Math.ceil);
    this.extent = { from: info.first === null ? to - HOUR : Math.min(seconds(info.first, Math.floor), to - SECOND), to };
    this.units = new Map(info.events.map(({ name, unit }) => [name, unit]));
    if (this.units.has("cpu-clock") && this.units.has("off-cpu")) this.units.set("wall", "nanoseconds");
    const rank = ([name]) => [...EVENT_TITLES.keys(), name].indexOf(name);
    this.units = new Map([...this.units].sort((a, b) => rank(a) - rank(b)));
  }

  // Gives the last `length` of the recording.
  latest(length) {
    return { from: Math.max(this.extent.to - length, this.extent.from), to: this.extent.to };
  }

  complete(state) {
    const range = state.range ?? this.latest(HOUR);
    const followed = { from: this.present - (range.to - range.from), to: this.present };
    return { ...state, range: state.live ? followed : range };
  }

  event(state) {
    return state.event || (this.units.keys().next().value ?? "");
  }

  keys() {
    const labels = this.info.labels.map((key) => [`label:${key}`, { title: `label ${key}`, filter: `label:${key}=` }]);
    const applies = ([key]) => key !== "state" || this.units.has("off-cpu");
    return new Map([...KEYS, ...labels].filter(applies));
  }

  groupings() {
    return [["", "container or program"], ...[...this.keys()].map(([key, { title }]) => [key, title])];
  }

  grouping({ by }) {
    return this.keys().has(by) ? by : "";
  }

  // Gives the parameters that select the state's samples, and with `compared` its baseline's too.
  selection(state, compared) {
    const side = (range, filters) => [...bounds(range), ...filters.map(escapeName)];
    const now = side(state.range, state.filters);
    const words = compared && state.baseline ? ["{", ...side(state.baseline, state.baselineFilters), "}", "{", ...now, "}"] : now;
    const event = this.event(state);
    return [["frames", state.frames], ...specs([...(event ? [`event:${escapeName(event)}`] : []), ...words])];
  }

  // The groups of the timeline are the roots of the graph, unless they are code.
  treeParameters(state, compared) {
    const key = this.grouping(state) || "container";
    const roots = ["app", "image", "symbol"].includes(key) ? [] : [["by", `${key},app`]];
    return [...roots, ...this.selection(state, compared)];
  }

  viewKey(state) {
    return JSON.stringify(this.treeParameters(state, true));
  }

  view(state, signal) {
    return this.remember(this.viewKey(state), state, () => this.fetchView(state, signal));
  }

  async fetchView(state, signal) {
    const response = await this.get("page", this.treeParameters(state, true), signal);
    const profile = await readProfile(response.body);
    const side = (step, about, range, filters) => ({ ...makeSide(profile, step, step + 1, about), range, filters });
    return {
      profile,
      notices: JSON.parse(response.headers.get("Opserve-Notices") ?? "[]"),
      now: side(0, profile.info.new, state.range, state.filters),
      before: state.baseline && side(1, profile.info.old, state.baseline, state.baselineFilters),
    };
  }

  // Gives the values of a key in the selection, the heaviest first, each with its `filter`.
  async values(state, key, signal) {
    const report = await this.report([["by", key], ...this.naming(state, key), ...this.selection(state)], signal);
    return (report?.rows ?? []).map((row) => ({ ...this.groupOf(row, key), value: row[key], part: row.percent / 100 }));
  }

  naming({ filters }, key) {
    return key === "symbol" || filtersOf(filters, "stack:").length ? AS_DRAWN : [];
  }

  groupOf(row, key) {
    const { title, filter } = this.keys().get(key);
    const value = row[key] ?? "";
    if (value === "") return { name: `no ${title}` };
    return { name: key === "app" || key === "image" ? baseName(value) : String(value), filter: filter + value };
  }

  async timeline(state, width, parameters, signal) {
    const event = this.event(state);
    const { from, to } = state.range;
    const step = roundTime(((to - from) * BAR_WIDTH) / Math.max(width, 300));
    const slicing = [["timeline", ""], ["slice", `${step / SECOND}s`]];
    const report = await this.report([...slicing, ...parameters, ...this.selection(state)], signal);
    const rows = (report?.rows ?? []).map((row) => ({ ...row, time: Date.parse(row.time) }));
    const measure = new Measure(event, this.units.get(event) ?? "events");
    // The server lengthens the steps where the recording is thinned, and aligns them to its time zone.
    return { from, to, start: rows[0]?.time ?? 0, step: report ? report.step_ns / NANOSECONDS : step, measure, rows, isEmpty: !report };
  }

  // Sums a timeline's rows into the groups that `groupOf` gives.
  arrange({ rows, ...series }, groupOf) {
    const bars = new Map();
    for (const { time, duration_ns: recorded } of rows) {
      if (!recorded || bars.has(time)) continue;
      bars.set(time, { from: time, to: time + series.step, duration: recorded / NANOSECONDS, place: bars.size });
    }
    const groups = new Map();
    for (const row of rows.filter(({ weight, time }) => weight && bars.has(time))) {
      const group = groupOf(row);
      const key = group.filter ?? group.name;
      if (!groups.has(key)) groups.set(key, { ...group, weights: new Float64Array(bars.size) });
      groups.get(key).weights[bars.get(row.time).place] += row.weight;
    }
    return { ...series, bars: [...bars.values()], groups: [...groups.values()] };
  }

  // A key with thousands of values would give too many rows, so only the heaviest are asked for.
  async seriesOfHeaviest(state, key, width, signal) {
    const naming = this.naming(state, key);
    const [values, whole] = await Promise.all([this.values(state, key, signal), this.timeline(state, width, naming, signal)]);
    const heaviest = values.slice(0, SERIES_COLOURS).filter(({ filter }) => filter);
    if (!heaviest.length) return this.arrange(whole, () => ({ name: "all" }));
    const only = key === "symbol" ? heaviest.map(({ value }) => ["include-symbols", escapeName(value)]) : specs(heaviest.map(({ filter }) => filter));
    const { rows } = await this.timeline(state, width, [["by", key], ...naming, ...only], signal);
    const rest = [...whole.rows, ...rows.map((row) => ({ ...row, weight: -row.weight }))].map((row) => ({ ...row, isRest: true }));
    return this.arrange({ ...whole, rows: [...rest, ...rows] }, (row) => (row.isRest ? { name: "", rest: true } : this.groupOf(row, key)));
  }

  seriesKey(state) {
    return JSON.stringify([this.grouping(state), this.selection(state)]);
  }

  series(state, width, signal) {
    return this.remember(this.seriesKey(state) + width, state, () => this.fetchSeries(state, width, signal));
  }

  async fetchSeries(state, width, signal) {
    const key = this.grouping(state);
    if (this.keys().get(key)?.isVast) return this.seriesOfHeaviest(state, key, width, signal);
    const timeline = await this.timeline(state, width, [["by", key || "container,app"], ...this.naming(state)], signal);
    const containers = new Set(timeline.rows.filter(({ weight }) => weight).map(({ container }) => container));
    const used = key || (containers.size > 1 ? "container" : "app");
    return { ...this.arrange(timeline, (row) => this.groupOf(row, key || (row[used] ? used : "app"))), key: used };
  }

  // Two stack: filters are alternatives, so the function's takes the place of any other.
  async seriesOfFunction(state, { name, signature }, signal, { width }) {
    const filters = [...filtersBut(state.filters, "stack:"), `stack:${signature || name}`];
    const naming = [["inline", ""], ["demangle", signature ? "smart" : "plain"]];
    const timeline = await this.timeline({ ...state, filters }, width, naming, signal);
    const { event, rateUnit } = timeline.measure;
    const caveat = filtersOf(state.filters, "stack:").length ? ", whatever else is in the stack" : "";
    const title = `${eventTitle(event)} with callees, in ${rateUnit}${caveat}`;
    return { ...this.arrange(timeline, () => ({ name: "with callees", colour: "series-0" })), title };
  }

  async lines(state, { name, signature, path }, signal) {
    const which = [["function", signature || name], ["image", path], ...(signature ? [["demangle", "smart"]] : [])];
    return (await this.get("lines", [...which, ...this.selection(state)], signal)).json();
  }

  // pprof has no differences, and keeps the keys as labels.
  async download(state, format) {
    const parameters = format === "pprof" ? this.selection(state) : this.treeParameters(state, true);
    const inline = format === "html" ? [] : [["inline", ""]];
    return (await this.get("report", [["format", format], ...inline, ...parameters])).blob();
  }
}
