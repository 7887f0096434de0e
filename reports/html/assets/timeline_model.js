// The timeline's events, the tracks that they lie on, and the part of time that is in view. Times are microseconds.

const LANES = ["steps", "host", "waits", "collectives", "kernels"];
const STATES = ["done", "unfinished", "failed"];
const TRACK_HEIGHT = 19;
const AXIS_HEIGHT = 24;
const ROW_PADDING = 6;
const DEEPEST_TRACK = 3;
const SHORTEST_VIEW = 20;

/** The mirror of EventPacker in timeline_data.cpp. */
function unpackEvent(fields, texts, row) {
  const [lane, depth, state, began, length, step, label, place, source, ...rest] = fields;
  const isKernel = LANES[lane] === "kernels";
  const [meeting, group, sequence, arrived, size, lastRank, late = 0] = isKernel ? [] : rest;
  const [device, stream, bytes] = isKernel ? rest : [];
  return {
    row, depth, began, step, meeting, sequence, arrived, size, lastRank, late, device, stream, bytes,
    lane: LANES[lane],
    state: STATES[state],
    ended: began + length,
    label: texts[label] ?? `step ${step}`,
    place: texts[place],
    source: texts[source],
    group: texts[group],
  };
}

class TimelineModel {
  constructor({ rows, texts, duration }) {
    this.duration = Math.max(duration, SHORTEST_VIEW);
    this.rows = rows;
    this.tracks = [];
    this.selected = null;
    this.height = AXIS_HEIGHT;
    for (const row of rows) this.layOut(row, row.events.map((fields) => unpackEvent(fields, texts, row)));
    this.events = this.tracks.flatMap((track) => track.events).sort((a, b) => a.began - b.began);
    this.stuck = this.events.find((event) => event.lane === "collectives" && event.state !== "done");
    this.showInteresting();
  }

  layOut(row, events) {
    const LEAST_TRACKS = 3;
    row.top = this.height;
    let count = 0;
    for (const lane of LANES) {
      for (let depth = 0; depth <= DEEPEST_TRACK; depth++) {
        const those = events.filter((event) => event.lane === lane && Math.min(event.depth, DEEPEST_TRACK) === depth);
        if (those.length === 0) continue;
        const track = { row, lane, depth, events: those, top: row.top + ROW_PADDING + TRACK_HEIGHT * count++ };
        for (const event of those) event.track = track;
        this.tracks.push(track);
      }
    }
    row.height = 2 * ROW_PADDING + TRACK_HEIGHT * Math.max(count, LEAST_TRACKS);
    this.height += row.height;
  }

  get span() {
    return this.to - this.from;
  }

  show(from, span) {
    span = clamp(span, SHORTEST_VIEW, this.duration);
    this.from = clamp(from, 0, this.duration - span);
    this.to = this.from + span;
  }

  /** The last steps, up to where a hang begins. In the whole job, start-up and the hang itself would dwarf them. */
  showInteresting() {
    const end = this.stuck?.began ?? this.duration;
    const steps = this.events.filter((event) => event.lane === "steps" && event.began <= end);
    const firstStep = (steps.at(-1)?.step ?? 0) - (this.stuck ? 2 : 5);
    const from = steps.find((event) => event.step >= firstStep)?.began ?? 0;
    const last = this.stuck ? this.events.findLast((event) => event.lane === "collectives").began : end;
    const span = last - from || this.duration;
    this.show(from - span * 0.02, span * (this.stuck ? 1.4 : 1.04));
  }

  /** `anchor` is the part of the width that stays in place. */
  zoom(factor, anchor = 0.5) {
    const span = clamp(this.span / factor, SHORTEST_VIEW, this.duration);
    this.show(this.from + (this.span - span) * anchor, span);
  }

  zoomOnSelection(factor) {
    const anchor = this.selected ? (this.selected.began - this.from) / this.span : 0.5;
    this.zoom(factor, anchor >= 0 && anchor <= 1 ? anchor : 0.5);
  }

  /** With the delay before it, if it came late. */
  frame(event) {
    const from = event.began - event.late;
    const span = event.ended - from;
    this.selected = event;
    this.show(from - span / 4, span * 1.5);
  }

  select(event) {
    this.selected = event;
    if (event.ended < this.from || event.began > this.to) this.show(event.began - this.span / 2, this.span);
  }

  nearest(track, time) {
    const distance = (event) => Math.max(event.began - time, time - event.ended, 0);
    const event = track.events.reduce((best, each) => (distance(each) <= distance(best) ? each : best));
    return { event, distance: distance(event) };
  }

  eventAt(time, y, reach) {
    const track = this.tracks.find(({ top }) => y >= top && y < top + TRACK_HEIGHT);
    const found = track && this.nearest(track, time);
    return found && found.distance <= reach ? found.event : null;
  }

  /** Selects the event so many places along its track, or so many tracks below. */
  move(along, down) {
    const current = this.selected;
    if (!current) return this.select(this.nearest(this.tracks[0], this.from).event);
    const neighbour = (list, item, offset) => list[clamp(list.indexOf(item) + offset, 0, list.length - 1)];
    if (along !== 0) return this.select(neighbour(current.track.events, current, along));
    this.select(this.nearest(neighbour(this.tracks, current.track, down), current.began).event);
  }

  worstDelay(row) {
    return this.events.reduce((worst, event) => (event.row === row && event.late > (worst?.late ?? 0) ? event : worst), null);
  }
}
