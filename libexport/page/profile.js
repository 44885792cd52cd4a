// The profile, in the layout that libexport/page_block.c describes. It has millions of nodes, so a
// node is an index into typed arrays. Node 0 is the root, a parent comes before its children, and as
// a link 0 means none.

class Reader {
  constructor(bytes) {
    this.bytes = bytes;
    this.at = 0;
  }

  number() {
    for (let value = 0, scale = 1; ; scale *= 128) {
      const byte = this.bytes[this.at++];
      value += (byte & 127) * scale;
      if (!(byte & 128)) return value;
    }
  }

  text() {
    const size = this.number();
    return new TextDecoder().decode(this.bytes.subarray(this.at, (this.at += size)));
  }
}

// Gives the profile in a stream of deflated bytes.
async function readProfile(stream) {
  const plain = await new Response(stream.pipeThrough(new DecompressionStream("deflate"))).arrayBuffer();
  return new Profile(new Reader(new Uint8Array(plain)));
}

const KIND_TITLES = new Map([
  ["user", "native"],
  ["interpreted", "interpreted"],
  ["jit", "generated"],
  ["kernel", "kernel"],
  ["unknown", "unknown"],
]);

class Profile {
  constructor(reader) {
    this.info = JSON.parse(reader.text());
    this.measure = new Measure(this.info.event, this.info.unit);
    this.readFrames(reader);
    this.size = reader.number();
    this.parent = new Uint32Array(this.size);
    this.frame = new Uint32Array(this.size);
    for (let node = 1; node < this.size; node++) this.parent[node] = node - reader.number();
    for (let node = 1; node < this.size; node++) this.frame[node] = reader.number();
    this.readRuns(reader);
    this.skipMissingContainer();
    this.link();
    this.markRecursion();
  }

  // A frame's `label` is its `name`, unless another in the same image has that too. An overload's
  // label is its `signature`.
  readFrames(reader) {
    const paths = new Map();
    for (const [path] of this.info.images) {
      paths.set(baseName(path), (paths.get(baseName(path)) ?? new Set()).add(path));
    }
    const images = this.info.images.map(([path, kind]) => ({
      path,
      image: paths.get(baseName(path)).size > 1 ? path : baseName(path),
      kind: kind === "module" ? "kernel" : kind,
    }));
    const taken = new Map();
    this.frames = reader.text().split("\n").slice(0, -1).map((line) => {
      const { path, image, kind } = images[reader.number()];
      if (!line.includes("\t")) return { name: line, label: line, signature: "", path, image, kind };
      const [name, difference] = line.split("\t");
      const signature = difference.startsWith(" ") ? "" : difference;
      const rank = (taken.get(line + path) ?? 0) + 1;
      taken.set(line + path, rank);
      const label = (signature || name + difference) + (rank > 1 ? ` #${rank}` : "");
      return { name, label, signature, path, image, kind };
    });
  }

  readRuns(reader) {
    this.runs = [];
    while (reader.at < reader.bytes.length) {
      const step = reader.number();
      const unit = reader.number();
      const nodes = new Uint32Array(reader.number());
      const weights = new Float64Array(nodes.length);
      for (let i = 0, node = 0; i < nodes.length; i++) {
        nodes[i] = node += reader.number();
        weights[i] = reader.number() * unit;
      }
      this.runs.push({ step, nodes, weights });
    }
  }

  // A program that runs in no container stands beside the containers, as it does on the timeline.
  skipMissingContainer() {
    const { parent, frame, frames } = this;
    const missing = frames.findIndex(({ name, path, kind }) => kind === "program" && path === "container" && name === "(none)");
    for (let node = 1; missing > 0 && node < this.size; node++) {
      if (frame[parent[node]] === missing && frames[frame[node]].kind === "program") parent[node] = parent[parent[node]];
    }
  }

  // Chains the nodes of each frame, and the children of each node.
  link() {
    const { parent, frame, size } = this;
    const firstOfFrame = (this.firstOfFrame = new Uint32Array(this.frames.length));
    const nextOfFrame = (this.nextOfFrame = new Uint32Array(size));
    const firstChild = (this.firstChild = new Uint32Array(size));
    const nextSibling = (this.nextSibling = new Uint32Array(size));
    for (let node = size - 1; node > 0; node--) {
      nextOfFrame[node] = firstOfFrame[frame[node]];
      firstOfFrame[frame[node]] = node;
      nextSibling[node] = firstChild[parent[node]];
      firstChild[parent[node]] = node;
    }
  }

  // A node is recursive if an ancestor has its frame; its samples are then already in that total.
  markRecursion() {
    const { parent, frame, firstChild, nextSibling } = this;
    const recursive = (this.recursive = new Uint8Array(this.size));
    const open = new Uint32Array(this.frames.length);
    for (let node = firstChild[0]; node; ) {
      recursive[node] = open[frame[node]]++ > 0 ? 1 : 0;
      let next = firstChild[node];
      for (; !next && node; node = parent[node]) {
        open[frame[node]]--;
        next = nextSibling[node];
      }
      node = next;
    }
  }

  // Gives the frame that an address names, or 0. Its label may have changed with the selection.
  find({ name, label, image }) {
    let found = 0;
    for (let id = this.frames.length - 1; id > 0; id--) {
      const frame = this.frames[id];
      if (frame.name !== name || baseName(frame.image) !== baseName(image) || frame.kind === "program") continue;
      if (frame.label === label && frame.image === image) return id;
      if (label === name || frame.label === name || frame.label === label) found = id;
    }
    return found;
  }

  // Gives the counts of the steps [from, to).
  count(from, to) {
    const own = new Float64Array(this.size);
    for (const { step, nodes, weights } of this.runs) {
      if (step < from || step >= to) continue;
      for (let i = 0; i < nodes.length; i++) own[nodes[i]] += weights[i];
    }
    return this.addUp(own);
  }

  // Counts are the weight in (`own`) and `under` each node, and in (`self`) and under each frame.
  addUp(own) {
    const { parent, frame, recursive } = this;
    const under = own.slice();
    const self = new Float64Array(this.frames.length);
    const total = new Float64Array(this.frames.length);
    for (let node = this.size - 1; node > 0; node--) {
      const weight = under[node];
      if (!weight) continue;
      under[parent[node]] += weight;
      self[frame[node]] += own[node];
      if (!recursive[node]) total[frame[node]] += weight;
    }
    return { own, under, self, total, all: under[0] };
  }

  // Gives a row of weights by step for each group. `groups` has each node's, or -1.
  overTime(groups, count) {
    const rows = Array.from({ length: count }, () => new Float64Array(this.info.steps));
    for (const { step, nodes, weights } of this.runs) {
      for (let i = 0; i < nodes.length && step < this.info.steps; i++) {
        if (groups[nodes[i]] >= 0) rows[groups[nodes[i]]][step] += weights[i];
      }
    }
    return rows;
  }

  // Whether the call that leads to a node is also further up its stack.
  repeatsCall(node) {
    const { parent, frame } = this;
    if (!this.recursive[node]) return false;
    for (let above = parent[node]; above; above = parent[above]) {
      if (frame[above] === frame[node] && frame[parent[above]] === frame[parent[node]]) return true;
    }
    return false;
  }

  // Gives a frame's callers and callees, as maps from frame to weight.
  neighbours(frame, { under }) {
    const callers = new Map();
    const callees = new Map();
    const add = (map, other, call) => {
      if (!other || !under[call] || this.repeatsCall(call)) return;
      map.set(this.frame[other], (map.get(this.frame[other]) ?? 0) + under[call]);
    };
    for (let node = this.firstOfFrame[frame]; node; node = this.nextOfFrame[node]) {
      add(callers, this.parent[node], node);
      for (let child = this.firstChild[node]; child; child = this.nextSibling[child]) {
        add(callees, child, child);
      }
    }
    return { callers, callees };
  }

  // Marks the nodes that have a marked frame anywhere in their stack.
  cover(frames) {
    const { parent, frame } = this;
    const covered = new Uint8Array(this.size);
    for (let node = 1; node < this.size; node++) covered[node] = covered[parent[node]] | frames[frame[node]];
    return covered;
  }
}

// A side is the selection or the baseline: counts, with the `range`, `filters`, recorded `duration`
// and sampling `period` that go with them. `about` is a side of the profile's header.
function makeSide(profile, firstStep, endStep, about) {
  const { first: from, last: to, duration, period, filters, lost } = about;
  return { ...profile.count(firstStep, endStep), range: { from, to }, duration, period, filters, lost };
}

// A comparison turns the weights of the two sides into numbers that can be set against each other:
// shares of each side, or with `absolute` rates. `before` may be null.
class Comparison {
  constructor(measure, now, before, absolute) {
    Object.assign(this, { measure, now, before, absolute });
    this.format = absolute ? (rate) => measure.bareRate(rate) : formatShare;
    this.formatWhole = absolute ? (rate) => measure.formatRate(rate) : formatShare;
  }

  value(side, weight) {
    return this.absolute ? this.measure.rate(weight, side.duration) : share(weight, side.all);
  }

  change(now, before) {
    return this.value(this.now, now) - this.value(this.before, before);
  }

  describe(now, before) {
    const parts = [this.formatWhole(this.value(this.now, now)), this.measure.amount(now, this.now.period)];
    if (this.before) {
      const was = this.formatWhole(this.value(this.before, before));
      parts.push(`was ${was} (${signed(this.format)(this.change(now, before))})`);
    }
    return [...new Set(parts)].join(" · "); // a level's rate is its amount
  }
}
