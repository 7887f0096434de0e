// Draws the timeline. It is a canvas because tens of thousands of elements would make the page slow to open.

const INKS = ["text", "muted", "line", "surface", "sunken", "bad", "bad-soft", "warn", "accent", ...LANES];
const SHORT_LABELS = { "GPU sync": "sync", "batch fetch": "fetch" };

/** Sizes the canvas to its box, and returns its context with the theme's colours. */
function startPainting(canvas, height) {
  const width = canvas.clientWidth;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  const style = getComputedStyle(canvas);
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = `11px ${style.fontFamily}`;
  pen.textBaseline = "middle";
  return { pen, width, ink: Object.fromEntries(INKS.map((name) => [name, style.getPropertyValue(`--${name}`)])) };
}

/** Ticks are round numbers, with as many decimals as tell them apart. */
function describeTime(time, resolution) {
  return `${(time / 1e6).toFixed(clamp(-Math.floor(Math.log10(resolution / 1e6) + 1e-9), 0, 6))} s`;
}

/** A kernel's name loses its arguments and namespaces, and any other label all but its first word. */
function shortLabel({ lane, label }) {
  return lane === "kernels" ? label.replaceAll("(anonymous namespace)", "").split(/[<(]/)[0].split("::").at(-1) : label.split(" ")[0];
}

class TimelinePainter {
  constructor(canvas, model) {
    Object.assign(this, { model }, startPainting(canvas, model.height));
  }

  x(time) {
    return clamp(((time - this.model.from) / this.model.span) * this.width, -4, this.width + 4);
  }

  box(colour, ...rectangle) {
    this.pen.fillStyle = this.ink[colour];
    this.pen.fillRect(...rectangle);
  }

  outline(colour, thickness, dashes, ...rectangle) {
    Object.assign(this.pen, { strokeStyle: this.ink[colour], lineWidth: thickness });
    this.pen.setLineDash(dashes);
    this.pen.strokeRect(...rectangle);
  }

  /** Writes the first of `texts` that fits. */
  label(colour, texts, left, right, y) {
    const MARGIN = 4;
    left = Math.max(left, 0) + MARGIN;
    const room = Math.min(right, this.width) - left;
    const text = room > MARGIN && texts.find((each) => this.pen.measureText(each).width < room);
    this.pen.fillStyle = this.ink[colour];
    if (text) this.pen.fillText(text, left, y);
  }

  paint() {
    const { model } = this;
    for (const row of model.rows) this.paintRow(row);
    this.paintAxis();
    for (const track of model.tracks) this.paintTrack(track);
    if (!model.selected) return;
    const { meeting } = model.selected;
    for (const event of model.events) {
      const chosen = event === model.selected;
      if (!chosen && (meeting === undefined || event.meeting !== meeting)) continue;
      const [left, right] = [this.x(event.began), this.x(event.ended)];
      this.outline("text", chosen ? 2 : 1, chosen ? [] : [3, 2], left - 1, event.track.top, right - left + 2, TRACK_HEIGHT - 1);
    }
  }

  paintAxis() {
    const ROOM_OF_TICK = 90;
    const least = (this.model.span * ROOM_OF_TICK) / this.width;
    const power = 10 ** Math.floor(Math.log10(least));
    const interval = Math.max([1, 2, 5, 10].find((factor) => factor * power >= least) * power, 1);
    for (let tick = Math.ceil(this.model.from / interval); tick * interval <= this.model.to; tick++) {
      const x = Math.round(this.x(tick * interval));
      this.box("line", x, 6, 1, this.model.height);
      this.label("muted", [describeTime(tick * interval, interval)], x, this.width, AXIS_HEIGHT / 2);
    }
  }

  paintRow({ top, height, traced, wholeSince, exit }) {
    const shade = (from, to, text) => {
      this.box("sunken", this.x(from), top, this.x(to) - this.x(from), height);
      this.label("muted", [text], this.x(from), this.x(to), top + height / 2);
    };
    if (!traced) shade(0, this.model.duration, "left no trace");
    if (wholeSince > 0) shade(0, wholeSince, "earlier events are not kept");
    if (exit !== null && exit < this.model.duration) shade(exit, this.model.duration, "the process has ended");
    this.box("line", 0, top, this.width, 1);
  }

  paintTrack({ events, lane, top }) {
    const [y, height, middle] = [top + 1, TRACK_HEIGHT - 3, top + TRACK_HEIGHT / 2];
    let paintedUntil = -Infinity;
    for (const event of events) {
      if (event.ended < this.model.from || event.began - event.late > this.model.to) continue;
      const left = this.x(event.began);
      const right = Math.max(this.x(event.ended) - 1, left + 1.5);
      if (right < paintedUntil + 1 && event.state === "done") continue;
      if (event.late > 0) this.paintDelay(event, Math.max(this.x(event.began - event.late), paintedUntil), left, middle);
      paintedUntil = right;

      const broken = event.state !== "done";
      this.box(broken ? "bad-soft" : lane, left, y, right - left, height);
      if (broken) this.outline("bad", 1, [4, 2], left + 0.5, y + 0.5, right - left - 1, height - 1);
      const short = lane === "steps" ? `${event.step}` : (SHORT_LABELS[event.label] ?? shortLabel(event));
      const texts = broken ? [`✕ ${event.label}: ${event.state}`, `✕ ${short}`, "✕"] : [event.label, short];
      this.label("text", texts, left, right, middle);
    }
  }

  /** A rule under the gap in which half of the ranks had already arrived. */
  paintDelay(event, left, right, middle) {
    if (right - left < 6) return;
    this.box("warn", left, middle + 6, right - left, 2);
    this.box("warn", left, middle - 2, 2, 10);
    this.label("warn", [`late by ${describeDuration(event.late)}`, "late"], left + 2, right, middle - 1);
  }
}

/** The whole job in one strip, with a frame around the part in view. */
function paintOverview(canvas, model) {
  const HEIGHT = 22;
  const { pen, width, ink } = startPainting(canvas, HEIGHT);
  const x = (time) => (time / model.duration) * width;

  const columns = new Set(model.events.map((event) => Math.floor(x(event.began))));
  pen.fillStyle = ink.muted;
  for (const column of columns) pen.fillRect(column, 7, 1, HEIGHT - 14);
  pen.fillStyle = ink.bad;
  if (model.stuck) pen.fillRect(x(model.stuck.began), 10, x(model.stuck.ended - model.stuck.began), 2);
  Object.assign(pen, { strokeStyle: ink.accent, lineWidth: 2 });
  pen.strokeRect(x(model.from) + 1, 1, Math.max(x(model.span) - 2, 2), HEIGHT - 2);
}
