// Live bytes at each step, stacked by kind.

const KINDS = ["weights", "optimizer_state", "inputs", "gradients", "activations"];

class Timeline {
  constructor(canvas, storages, steps) {
    Object.assign(this, { canvas, storages, steps: Math.max(steps, 1), hidden: new Set(), chosen: undefined });
    this.kinds = KINDS.filter((kind) => storages.some((storage) => storage.kind === kind));
  }

  measure(evaluate) {
    this.bytes = this.storages.map((storage) => Number(evaluate(storage.bytes) ?? 0));
    this.series = new Map(this.kinds.map((kind) => [kind, new Float64Array(this.steps + 1)]));
    this.storages.forEach(({ kind, first, last }, index) => {
      this.series.get(kind)[first] += this.bytes[index];
      this.series.get(kind)[last + 1] -= this.bytes[index];
    });
    for (const values of this.series.values()) for (let step = 1; step < this.steps; ++step) values[step] += values[step - 1];
    this.peak = this.highest(0, this.steps, this.kinds);
  }

  total(step, kinds = this.kinds) {
    return kinds.reduce((sum, kind) => sum + this.series.get(kind)[step], 0);
  }

  highest(first, end, kinds) {
    let best = first;
    for (let step = first + 1; step < end; ++step) if (this.total(step, kinds) > this.total(best, kinds)) best = step;
    return best;
  }

  largestAt(step, count) {
    const live = this.storages.map((storage, index) => [storage, this.bytes[index]]);
    return live.filter(([{ first, last }]) => first <= step && step <= last).sort((a, b) => b[1] - a[1]).slice(0, count);
  }

  get shown() {
    return this.kinds.filter((kind) => !this.hidden.has(kind));
  }

  // A column of pixels shows the highest of its steps, so that no peak is lost.
  stepAt(x, width) {
    const first = Math.min(Math.floor((Math.max(x, 0) * this.steps) / width), this.steps - 1);
    return this.highest(first, Math.min(Math.floor(((x + 1) * this.steps) / width), this.steps), this.shown);
  }

  draw() {
    const ratio = devicePixelRatio;
    const width = (this.canvas.width = Math.round(this.canvas.clientWidth * ratio));
    const height = (this.canvas.height = Math.round(this.canvas.clientHeight * ratio));
    const pen = this.canvas.getContext("2d");
    const style = getComputedStyle(this.canvas);
    const kinds = this.shown;
    const colours = kinds.map((kind) => style.getPropertyValue(`--${kind}`));
    const top = 20 * ratio;
    const highest = this.highest(0, this.steps, kinds);
    const scale = (height - top) / Math.max(this.total(highest, kinds), 1);
    for (let x = 0; x < width; ++x) {
      const step = this.stepAt(x, width);
      let y = height;
      kinds.forEach((kind, index) => {
        const size = this.series.get(kind)[step] * scale;
        pen.fillStyle = colours[index];
        pen.fillRect(x, (y -= size), 1, size);
      });
    }
    const xOf = (step) => ((step + 0.5) * width) / this.steps;
    pen.fillStyle = style.color;
    pen.font = `${12 * ratio}px system-ui, sans-serif`;
    pen.textAlign = xOf(highest) > width / 2 ? "right" : "left";
    const label = kinds.length < this.kinds.length ? "highest shown" : "peak";
    pen.fillText(` ${label}: ${readableBytes(this.total(highest, kinds))} `, xOf(highest), 13 * ratio);
    pen.fillRect(xOf(highest), 3 * ratio, ratio, top - 3 * ratio);
    if (this.chosen !== undefined) pen.fillRect(xOf(this.chosen), top, ratio, height);
  }
}
