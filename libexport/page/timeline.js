// Samples over time, by kind of code. Dragging on it, or the arrows, choose a range of buckets.

const AXIS = 18;

class Timeline {
  constructor(page) {
    this.page = page;
    this.info = page.profile.info;
    this.canvas = byId("timeline");
    this.anchor = null; // the bucket where a drag began

    this.canvas.addEventListener("pointerdown", (event) => {
      if (event.button) return;
      this.canvas.setPointerCapture(event.pointerId);
      this.anchor = this.bucketAt(event);
      this.dragTo(event);
    });
    this.canvas.addEventListener("pointermove", (event) => this.dragTo(event));
    this.canvas.addEventListener("lostpointercapture", () => (this.anchor = null));
    this.canvas.addEventListener("dblclick", () => page.setRange(0, this.info.buckets));
    onKeys(this.canvas, {
      ArrowLeft: (event) => this.step(-1, event.shiftKey),
      ArrowRight: (event) => this.step(1, event.shiftKey),
      Home: () => page.setRange(0, 1),
      End: () => page.setRange(this.info.buckets - 1, this.info.buckets),
      Escape: () => page.setRange(0, this.info.buckets),
    });
  }

  bucketAt({ offsetX }) {
    const { buckets } = this.info;
    return clamp(Math.floor((offsetX / this.canvas.clientWidth) * buckets), 0, buckets - 1);
  }

  dragTo(event) {
    if (this.anchor === null) return;
    const bucket = this.bucketAt(event);
    this.page.setRange(Math.min(this.anchor, bucket), Math.max(this.anchor, bucket) + 1);
  }

  step(by, resize) {
    const { from, to } = this.page;
    const { buckets } = this.info;
    if (resize) this.page.setRange(from, clamp(to + by, from + 1, buckets));
    else if (to - from === buckets) this.page.setRange(by > 0 ? 0 : to - 1, by > 0 ? 1 : to);
    else if (from + by >= 0 && to + by <= buckets) this.page.setRange(from + by, to + by);
  }

  timeOf(bucket) {
    return clamp(this.info.start + bucket * this.info.step, this.info.first, this.info.last);
  }

  describe({ from, to }) {
    const [start, end] = [this.timeOf(from), this.timeOf(to)];
    const oneDay = new Date(start).toDateString() === new Date(end).toDateString();
    return `${formatTime(start, true)} to ${formatTime(end, !oneDay)}`;
  }

  paintAxis({ pen, width, height, colour }) {
    const { buckets, step } = this.info;
    const withDate = buckets * step > 36 * 3600 * 1000;
    const every = Math.ceil((buckets * (withDate ? 170 : 110)) / Math.max(width, 1));
    pen.fillStyle = colour("faint");
    for (let bucket = 0; bucket < buckets; bucket += every) {
      const x = Math.round((bucket * width) / buckets);
      const text = formatTime(this.timeOf(bucket), withDate);
      if (x + 4 + pen.measureText(text).width > width) break;
      pen.fillRect(x, height - AXIS, 1, AXIS - 4);
      pen.fillText(text, x + 4, height - AXIS / 2 + 1);
    }
  }

  paint() {
    const drawing = beginDrawing(this.canvas);
    const { pen, width, height, colour } = drawing;
    const { from, to, baseline, profile } = this.page;
    const activity = profile.activity.slice(0, this.info.buckets);
    const floor = height - AXIS;
    const each = width / activity.length;
    const most = Math.max(...activity.map((kinds) => kinds.reduce((a, b) => a + b)));
    pen.fillStyle = colour("panel");
    pen.fillRect(0, 0, width, floor);
    activity.forEach((kinds, bucket) => {
      pen.globalAlpha = bucket >= from && bucket < to ? 1 : 0.35;
      let y = floor;
      kinds.forEach((samples, kind) => {
        const size = share(samples, most) * (floor - 4);
        pen.fillStyle = colour(KINDS[kind]);
        pen.fillRect(bucket * each, (y -= size), each > 5 ? each - 1 : each, size);
      });
    });
    pen.globalAlpha = 1;
    const outline = (range, name, dashes) => {
      pen.strokeStyle = colour(name);
      pen.lineWidth = 2;
      pen.setLineDash(dashes);
      pen.strokeRect(range.from * each + 1, 1, Math.max((range.to - range.from) * each - 2, 1), floor - 2);
    };
    if (baseline && baseline.from < activity.length) outline(baseline, "faint", [4, 3]);
    if (to - from < activity.length) outline({ from, to }, "accent", []);
    this.paintAxis(drawing);
  }
}
