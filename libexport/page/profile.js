// The profile, in the layout that libexport/html.c describes. It has millions of nodes, so a node is an
// index into typed arrays. Node 0 is the root, a parent comes before its children, and as a link 0
// means none.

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

  json() {
    const size = this.number();
    return JSON.parse(new TextDecoder().decode(this.bytes.subarray(this.at, (this.at += size))));
  }
}

async function inflate(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

const KINDS = ["user", "interpreted", "jit", "kernel", "unknown"];
const compareText = (a, b) => (a < b ? -1 : a > b ? 1 : 0);
const share = (part, whole) => (whole ? part / whole : 0);

class Profile {
  constructor(bytes) {
    const reader = new Reader(bytes);
    this.info = reader.json();
    this.frames = this.info.frames.map(([name, path, kind]) => ({
      name,
      path,
      image: path.startsWith("/") ? path.slice(path.lastIndexOf("/") + 1) : path,
      kind: kind === "module" ? "kernel" : kind,
    }));
    this.size = reader.number();
    this.parent = new Uint32Array(this.size);
    this.frame = new Uint32Array(this.size);
    for (let node = 1; node < this.size; node++) this.parent[node] = node - reader.number();
    for (let node = 1; node < this.size; node++) this.frame[node] = reader.number();
    this.readRuns(reader);
    this.linkChildren();
    this.markRecursion();
  }

  // Also sums each bucket by kind of code, for the timeline.
  readRuns(reader) {
    const kinds = Uint8Array.from(this.frames, (frame) => KINDS.indexOf(frame.kind));
    this.runs = [];
    this.activity = Array.from({ length: this.info.buckets + 1 }, () => KINDS.map(() => 0));
    while (reader.at < reader.bytes.length) {
      const bucket = reader.number();
      const scale = reader.number() / this.info.periods[bucket < this.info.buckets ? 0 : 1];
      const nodes = new Uint32Array(reader.number());
      const counts = new Float64Array(nodes.length);
      for (let i = 0, node = 0; i < nodes.length; i++) {
        nodes[i] = node += reader.number();
        counts[i] = reader.number() * scale;
        this.activity[bucket][kinds[this.frame[node]]] += counts[i];
      }
      this.runs.push({ bucket, nodes, counts });
    }
  }

  // Chains the nodes of each frame, and then the children of each node in the order of their names.
  linkChildren() {
    this.firstOfFrame = new Uint32Array(this.frames.length);
    this.nextOfFrame = new Uint32Array(this.size);
    for (let node = this.size - 1; node > 0; node--) {
      this.nextOfFrame[node] = this.firstOfFrame[this.frame[node]];
      this.firstOfFrame[this.frame[node]] = node;
    }
    this.firstChild = new Uint32Array(this.size);
    this.nextSibling = new Uint32Array(this.size);
    const order = [...this.frames.keys()];
    order.sort((a, b) => compareText(this.frames[b].name, this.frames[a].name));
    for (const frame of order) {
      for (let node = this.firstOfFrame[frame]; node; node = this.nextOfFrame[node]) {
        this.nextSibling[node] = this.firstChild[this.parent[node]];
        this.firstChild[this.parent[node]] = node;
      }
    }
  }

  // A node is recursive if an ancestor has its frame; its samples are then already in that total.
  markRecursion() {
    this.recursive = new Uint8Array(this.size);
    const open = new Uint32Array(this.frames.length);
    for (let node = this.firstChild[0]; node; ) {
      this.recursive[node] = open[this.frame[node]]++ > 0;
      let next = this.firstChild[node];
      for (; !next && node; node = this.parent[node]) {
        open[this.frame[node]]--;
        next = this.nextSibling[node];
      }
      node = next;
    }
  }

  // The samples of the buckets [from, to): under each node, and in and under each frame.
  count(from, to) {
    const { parent, frame, recursive } = this;
    const under = new Float64Array(this.size);
    const self = new Float64Array(this.frames.length);
    const total = new Float64Array(this.frames.length);
    for (const { bucket, nodes, counts } of this.runs) {
      if (bucket < from || bucket >= to) continue;
      for (let i = 0; i < nodes.length; i++) {
        under[nodes[i]] += counts[i];
        self[frame[nodes[i]]] += counts[i];
      }
    }
    for (let node = this.size - 1; node > 0; node--) {
      const samples = under[node];
      if (!samples) continue;
      under[parent[node]] += samples;
      if (!recursive[node]) total[frame[node]] += samples;
    }
    return { from, to, under, self, total, all: under[0] };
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

  // A frame's callers and callees, as maps from frame to samples.
  neighbours(frame, counts) {
    const callers = new Map();
    const callees = new Map();
    const add = (map, other, call) => {
      if (!counts.under[call] || this.repeatsCall(call)) return;
      map.set(this.frame[other], (map.get(this.frame[other]) ?? 0) + counts.under[call]);
    };
    for (let node = this.firstOfFrame[frame]; node; node = this.nextOfFrame[node]) {
      add(callers, this.parent[node], node);
      for (let child = this.firstChild[node]; child; child = this.nextSibling[child]) {
        add(callees, child, child);
      }
    }
    return { callers, callees };
  }

  // The nodes whose frame matches and that lie under no other such node.
  outermostMatches(matches) {
    const covered = new Uint8Array(this.size);
    const found = [];
    for (let node = 1; node < this.size; node++) {
      const above = covered[this.parent[node]];
      covered[node] = above | matches[this.frame[node]];
      if (covered[node] && !above) found.push(node);
    }
    return found;
  }
}
