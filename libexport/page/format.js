// Numbers, units and times as text. Every time in the page is in milliseconds since 1970.

const SECOND = 1000;
const MINUTE = 60 * SECOND;
const HOUR = 60 * MINUTE;
const DAY = 24 * HOUR;
const ROUND_TIMES = [
  ...[1, 2, 5, 10, 15, 30].map((n) => n * SECOND),
  ...[1, 2, 5, 10, 15, 30].map((n) => n * MINUTE),
  ...[1, 2, 3, 6, 12].map((n) => n * HOUR),
  ...[1, 2, 7, 14, 28].map((n) => n * DAY),
];

const clamp = (value, least, most) => Math.max(least, Math.min(most, value));
const share = (part, whole) => (whole ? part / whole : 0);
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const compare = (a, b) => (a < b ? -1 : a > b ? 1 : 0);
const baseName = (path) => (path.startsWith("/") ? path.slice(path.lastIndexOf("/") + 1) || path : path);
const roundTime = (least) => ROUND_TIMES.find((time) => time >= least) ?? Math.ceil(least / DAY) * DAY;

const wholeNumbers = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const threeDigits = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const formatNumber = (number) => threeDigits.format(number);
const formatCount = (count) => (count < 1e8 ? wholeNumbers.format(count) : formatNumber(count));
const formatShare = (part) => `${(100 * part).toFixed(2)}%`;
const signed = (format) => (change) => {
  const size = format(Math.abs(change) < 1e-9 ? 0 : Math.abs(change)); // equal rates differ by rounding
  if (size.startsWith("<")) return "≈0";
  return size === format(0) ? size : (change > 0 ? "+" : "-") + size;
};

// `units` are pairs of a size and a name, from the smallest up.
function formatInUnits(value, units) {
  if (!value) return "0";
  const [size, name] = units.findLast(([size]) => value >= size) ?? units[0];
  return `${Number((value / size).toPrecision(value / size < 999.5 ? 3 : 4))} ${name}`;
}

const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB"].map((name, i) => [1024 ** i, name]);
const TIME_UNITS = [[1e-3, "µs"], [1, "ms"], [SECOND, "s"], [MINUTE, "min"], [HOUR, "h"], [DAY, "d"]];
const formatBytes = (bytes) => formatInUnits(bytes, BYTE_UNITS);
const formatDuration = (time) => formatInUnits(time, TIME_UNITS);

const zoneOffset = (time) => -new Date(time).getTimezoneOffset() * MINUTE;

// Gives local time as --since reads it, such as "2024-05-01 03:12:00".
function formatTime(time) {
  return new Date(time + zoneOffset(time)).toISOString().slice(0, 19).replace("T", " ");
}

function formatRange({ from, to }) {
  const [start, end] = [formatTime(from), formatTime(to)];
  return `${start} to ${start.slice(0, 10) === end.slice(0, 10) ? end.slice(11) : end}`;
}

const EVENT_TITLES = new Map([
  ["cpu-clock", "CPU"],
  ["task-clock", "CPU"],
  ["cycles", "CPU cycles"],
  ["off-cpu", "Waiting"],
  ["wall", "Wall time"],
  ["heap", "Live heap"],
  ["alloc", "Allocations"],
]);
const eventTitle = (name) => EVENT_TITLES.get(name) ?? name;

// A measure says how an event's weights read: as an amount, and as a rate.
class Measure {
  constructor(event, unit) {
    this.event = event;
    this.unit = unit;
    this.isClock = unit === "nanoseconds";
    this.isBytes = unit === "bytes";
    this.isLevel = event === "heap"; // it does not grow with the length of the range
    const busy = event === "off-cpu" || event === "wall" ? "threads" : "cores";
    this.rateUnit = this.isClock ? busy : this.isLevel ? unit : `${unit}/s`;
  }

  // Cycles and the like mean less to a reader than the samples that stand for them.
  countsSamples(period) {
    return period > 0 && this.unit === "events";
  }

  columnTitle(period) {
    if (this.isClock) return "Time";
    return this.isBytes ? "Bytes" : this.countsSamples(period) ? "Samples" : "Weight";
  }

  // `period` is the weight of every sample, or 0 if that varies.
  bareAmount(weight, period) {
    if (this.isClock) return formatDuration(weight / 1e6);
    if (this.isBytes) return formatBytes(weight);
    return formatCount(this.countsSamples(period) ? weight / period : weight);
  }

  amount(weight, period) {
    const text = this.bareAmount(weight, period);
    if (this.isClock || this.isBytes) return text;
    return `${text} ${this.countsSamples(period) ? "samples" : this.unit}`;
  }

  rate(weight, duration) {
    return this.isLevel ? weight : share(weight, duration) * (this.isClock ? 1e-6 : SECOND);
  }

  bareRate(rate) {
    if (this.isBytes) return formatBytes(rate) + (this.isLevel || !rate ? "" : "/s");
    if (rate && rate < 0.0005) return "<0.001";
    return rate && rate < 1 ? rate.toFixed(3) : formatNumber(rate);
  }

  formatRate(rate) {
    return this.isBytes ? this.bareRate(rate) : `${this.bareRate(rate)} ${this.rateUnit}`;
  }
}
