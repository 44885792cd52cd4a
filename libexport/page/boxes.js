// The boxes of the flame graph. A tree makes a box's children only when they are asked for, so even
// the tree that starts from the leaves, which is many times larger than the profile, costs only
// what is looked at.
//
// A box has a `parent`, a `depth`, a `frame`, and the weights `now` and `before`.

function hashText(text) {
  let hash = 0x811c9dc5;
  for (let i = 0; i < text.length; i++) hash = Math.imul(hash ^ text.charCodeAt(i), 0x01000193);
  return (hash >>> 6).toString(36);
}

class BoxTree {
  constructor(profile, now, before) {
    Object.assign(this, { profile, now, before });
    this.root = { parent: null, depth: 0, frame: 0, node: 0, now: now.all, before: before?.all ?? 0 };
  }

  children(box) {
    return (box.children ??= this.expand(box));
  }

  // Gives the boxes from a child of the root down to `box`.
  path(box) {
    const boxes = [];
    for (; box.parent; box = box.parent) boxes.push(box);
    return boxes.reverse();
  }

  // An address names each box of a path by a hash, and a namesake by a second one.
  hashes({ frame }) {
    const { name, label, path } = this.profile.frames[frame];
    return [hashText(name + baseName(path)), ...(label === name ? [] : [hashText(label)])];
  }

  address(box) {
    return this.path(box).map((step) => this.hashes(step).join("_")).join(".");
  }

  // Gives the box of an address, or null if neither side has samples there.
  find(address) {
    let box = this.root;
    for (const step of address ? address.split(".") : []) {
      const [name, label] = step.split("_");
      const namesakes = this.children(box).filter((child) => this.hashes(child)[0] === name);
      box = namesakes.find((child) => this.hashes(child)[1] === label) ??
        namesakes.find((child) => !label || !this.hashes(child)[1]);
      if (!box) return null;
    }
    return box;
  }

  follow(frames) {
    return frames.reduce((box, frame) => this.children(box).find((child) => child.frame === frame), this.root);
  }

  // Gives the frames of the stack that ends in a node, the innermost first.
  stack(node) {
    const frames = [];
    for (; node; node = this.profile.parent[node]) frames.push(this.profile.frame[node]);
    return frames;
  }
}

// The tree from the roots, with children in the order of their names. A box has its `node`.
class CallTree extends BoxTree {
  expand(box) {
    const { firstChild, nextSibling, frame, frames } = this.profile;
    const children = [];
    for (let node = firstChild[box.node]; node; node = nextSibling[node]) {
      const [now, before] = [this.now.under[node], this.before?.under[node] ?? 0];
      if (now || before) children.push({ parent: box, depth: box.depth + 1, frame: frame[node], node, now, before });
    }
    return children.sort((a, b) => compare(frames[a.frame].label, frames[b.frame].label));
  }

  // Gives the counts of those samples of a side that lie in a box.
  within(box, side) {
    const { parent, size } = this.profile;
    const inside = new Uint8Array(size);
    const own = new Float64Array(size);
    for (let node = box.node; node < size; node++) {
      if (node !== box.node && !inside[parent[node]]) continue;
      inside[node] = 1;
      own[node] = side.own[node];
    }
    return this.profile.addUp(own);
  }

  // Gives the outermost boxes that a search found, each as its `weight` and a way to `open` it.
  matches({ covered }, { under }) {
    const { parent, size } = this.profile;
    const found = [];
    for (let node = 1; node < size; node++) {
      if (!covered[node] || covered[parent[node]] || !under[node]) continue;
      found.push({ weight: under[node], open: () => this.follow(this.stack(node).reverse()) });
    }
    return found;
  }
}

// The tree from the leaves, with the heaviest child first. Most boxes are too narrow ever to be
// opened, so siblings share one `family` of arrays, in which each chains its `count` stacks from `first`.
class LeafTree extends BoxTree {
  constructor(profile, now, before) {
    super(profile, now, before);
    const leaves = [];
    for (let node = 1; node < profile.size; node++) if (now.own[node] || before?.own[node]) leaves.push(node);
    this.leaves = new Uint32Array(leaves);
    this.places = new Uint32Array(profile.frames.length); // of a frame among the children being made, plus one
  }

  // Gives the leaves of a box's stacks, and for each the node that its children continue with.
  stacks({ parent, family, first, count }) {
    if (!parent) return { leaves: this.leaves, next: this.leaves };
    const [leaves, next] = [new Uint32Array(count), new Uint32Array(count)];
    for (let i = 0, at = first; i < count; i++, at = family.links[at]) {
      leaves[i] = family.leaves[at];
      next[i] = this.profile.parent[family.next[at]];
    }
    return { leaves, next };
  }

  expand(box) {
    const { places, now, before, profile: { frame } } = this;
    const { leaves, next } = this.stacks(box);
    const family = { leaves, next, links: new Uint32Array(next.length) };
    const children = [];
    for (let i = 0; i < next.length; i++) {
      if (!next[i]) continue;
      const id = frame[next[i]];
      places[id] ||= children.push({ parent: box, depth: box.depth + 1, frame: id, now: 0, before: 0, family, first: 0, count: 0 });
      const child = children[places[id] - 1];
      child.now += now.own[leaves[i]];
      if (before) child.before += before.own[leaves[i]];
      family.links[i] = child.first;
      child.first = i;
      child.count++;
    }
    for (const child of children) places[child.frame] = 0;
    return children.sort((a, b) => b.now - a.now || b.before - a.before);
  }

  within(box, side) {
    const own = new Float64Array(this.profile.size);
    for (const leaf of this.stacks(box).leaves) own[leaf] = side.own[leaf];
    return this.profile.addUp(own);
  }

  matches({ covered, frames }, { own }) {
    const { parent, frame } = this.profile;
    const found = new Map();
    for (const leaf of this.leaves) {
      if (!covered[leaf] || !own[leaf]) continue;
      const path = [frame[leaf]];
      for (let node = leaf; !frames[frame[node]]; ) path.push(frame[(node = parent[node])]);
      const key = path.join();
      if (!found.has(key)) found.set(key, { weight: 0, open: () => this.follow(path) });
      found.get(key).weight += own[leaf];
    }
    return [...found.values()];
  }
}
