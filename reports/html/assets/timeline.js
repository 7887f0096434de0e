// The timeline's controls: pointer, keyboard, and the details of the selected event.

function eventDetails(event) {
  const rank = event.row.ranks[0][0];
  const length = describeDuration(event.ended - event.began);
  const met = event.meeting !== undefined;
  const arrivals = met && (event.arrived < event.size ? `${event.arrived} of ${event.size} ranks` : `rank ${event.lastRank} last`);
  const facts = [
    ["Began", describeTime(event.began, 1)],
    [{ done: "Took", unfinished: "Unfinished after", failed: "Failed after" }[event.state], length],
    ["Step", event.step > 0 && event.lane !== "steps" && `${event.step}`],
    ["Collective", met && `#${event.sequence} of group "${event.group}"`],
    ["Arrived", arrivals],
    ["Late by", event.late > 0 && describeDuration(event.late)],
    ["Stream", event.lane === "kernels" && `${event.stream} of cuda:${event.device}`],
    ["Size", event.bytes > 0 && countOf(event.bytes, "byte")],
    ["Source", event.place && [h("span.place", event.place), " ", h("code", event.source)]],
  ];
  return [
    h("p", rankChip([[rank, rank]]), " ", h("strong", event.label)),
    h("dl.inline", facts.filter(([, value]) => value).map(([term, value]) => h("div", h("dt", term), h("dd", value)))),
  ];
}

function rowHeading(row, tracks) {
  const folded = countRanks(row.ranks) > 1;
  const lanes = tracks.filter((track) => track.row === row && track.depth === 0);
  return h(
    "div.row",
    { style: `height: ${row.height}px` },
    h("div.name",
      h("strong", { title: describeRanks(row.ranks) }, describeRanks(row.ranks)),
      folded && h("span.muted", row.mixed ? "various" : "alike", `; rank ${row.ranks[0][0]} drawn`),
      row.blamed && blameTag(),
      row.late && h("span.tag.warn", `late ${describeDuration(row.lateness)}`),
    ),
    lanes.map(({ lane, top }) => h("span.lane-label", { style: `top: ${top - row.top}px` }, lane)),
  );
}

function stuckNote({ row, label, state, arrived, size }) {
  const outcome = state === "failed" ? "failed" : "never completed";
  return h(
    "p.lateness",
    status("bad", `On ${describeRanks(row.ranks)}, ${label} ${outcome}`),
    arrived < size && `: only ${arrived} of ${size} ranks issued it`,
    ".",
  );
}

function latenessNote(model, act) {
  const late = model.rows.filter((row) => row.late).sort((a, b) => b.lateness - a.lateness);
  if (late.length === 0) return !model.stuck && h("p.muted.lateness", "No rank stands out for coming late to its collectives.");
  const [row] = late;
  const worst = model.worstDelay(row);
  return h(
    "p.lateness",
    status("warn", `${capitalise(describeRanks(row.ranks))} kept others waiting for ${describeDuration(row.lateness)}`),
    ` of ${describeDuration(model.duration)}. `,
    worst && h("button", { type: "button", onclick: act(() => model.frame(worst)) }, "Show the longest delay"),
  );
}

function followPointer(canvas, model, act) {
  const CLICK_SLACK = 4;
  const perPixel = () => model.span / canvas.clientWidth;
  const under = ({ offsetX, offsetY }) => model.eventAt(model.from + offsetX * perPixel(), offsetY, CLICK_SLACK * perPixel());
  let drag = null;
  fill(canvas, {
    onpointerdown: (pointer) => {
      drag = { x: pointer.clientX, from: model.from, moved: false };
      canvas.setPointerCapture(pointer.pointerId);
    },
    onpointermove: (pointer) => {
      if (!drag) return void (canvas.title = under(pointer)?.label ?? "");
      drag.moved ||= Math.abs(pointer.clientX - drag.x) > CLICK_SLACK;
      if (drag.moved) act(() => model.show(drag.from - (pointer.clientX - drag.x) * perPixel(), model.span))();
    },
    onpointerup: act((pointer) => {
      if (drag && !drag.moved) model.selected = under(pointer);
      drag = null;
    }),
    onpointercancel: () => (drag = null),
    ondblclick: act((pointer) => under(pointer) && model.frame(under(pointer))),
    // A plain turn of the wheel is left to scroll the page. A pinch on a touchpad comes with Ctrl.
    onwheel: (wheel) => {
      const zooms = wheel.ctrlKey || wheel.metaKey;
      if (!zooms && Math.abs(wheel.deltaX) <= Math.abs(wheel.deltaY)) return;
      wheel.preventDefault();
      act(() => {
        if (zooms) model.zoom(Math.exp(-clamp(wheel.deltaY, -50, 50) / 100), wheel.offsetX / canvas.clientWidth);
        else model.show(model.from + wheel.deltaX * perPixel(), model.span);
      })();
    },
  }, []);
}

function followKeys(canvas, model, act) {
  const sideways = (sign) => (key) => (key.shiftKey ? model.show(model.from + (sign * model.span) / 4, model.span) : model.move(sign, 0));
  const actions = {
    ArrowLeft: sideways(-1),
    ArrowRight: sideways(1),
    ArrowUp: () => model.move(0, -1),
    ArrowDown: () => model.move(0, 1),
    "+": () => model.zoomOnSelection(2),
    "=": () => model.zoomOnSelection(2),
    "-": () => model.zoomOnSelection(0.5),
    0: () => model.show(0, model.duration),
    Enter: () => model.selected && model.frame(model.selected),
    Escape: () => (model.selected = null),
  };
  canvas.addEventListener("keydown", (key) => {
    if (!Object.hasOwn(actions, key.key) || key.ctrlKey || key.metaKey || key.altKey) return;
    key.preventDefault();
    act(actions[key.key])(key);
  });
}

function timelineSection(data) {
  const SCREENFUL = 560;
  const model = new TimelineModel(data);
  const canvas = h("canvas.tracks", {
    tabindex: 0,
    role: "application",
    "aria-label": "Timeline of each rank",
    "aria-describedby": "timeline-keys",
    style: `height: ${model.height}px`,
  });
  const overview = h("canvas.overview", { "aria-hidden": "true" });
  const range = h("span.range.muted");
  const details = h("div.details", { role: "status" });

  let described;
  function update() {
    if (canvas.clientWidth === 0) return;
    new TimelinePainter(canvas, model).paint();
    paintOverview(overview, model);
    range.textContent = `${describeDuration(model.span)} from ${describeTime(model.from, model.span / 100)}`;
    if (described === model.selected) return;
    described = model.selected;
    details.replaceChildren(...(described ? eventDetails(described) : [h("p.muted", "Select an event for its details.")]));
  }
  const act = (change) => (event) => {
    change(event);
    update();
  };
  const button = (text, change) => h("button", { type: "button", onclick: act(change) }, text);
  const centre = act((pointer) => {
    if (pointer.buttons === 1) model.show((pointer.offsetX / overview.clientWidth) * model.duration - model.span / 2, model.span);
  });

  model.selected = model.stuck ?? null;
  followPointer(canvas, model, act);
  followKeys(canvas, model, act);
  fill(overview, { onpointerdown: centre, onpointermove: centre }, []);
  new ResizeObserver(update).observe(canvas);
  document.addEventListener("themechange", update);

  return section(
    "timeline",
    "Timeline",
    model.stuck && stuckNote(model.stuck),
    latenessNote(model, act),
    data.worlds > 1 && h("p.muted", `The job's ranks met in ${data.worlds} worlds. This is world ${data.world}; perfetto.json has all.`),
    data.severalClocks && h("p.muted", "The hosts' clocks were matched by their collectives, so times between hosts are approximate."),
    h(
      model.height > SCREENFUL ? "div.timeline.tall" : "div.timeline",
      h(
        "div.tools",
        button("Zoom in", () => model.zoomOnSelection(2)),
        button("Zoom out", () => model.zoomOnSelection(0.5)),
        button("Whole job", () => model.show(0, model.duration)),
        button(model.stuck ? "Where it stops" : "Last steps", () => model.showInteresting()),
        range,
      ),
      h("div.chart", h("div.whole.muted", "whole job"), overview, h("div.rows", model.rows.map((row) => rowHeading(row, model.tracks))), canvas),
      details,
    ),
    h(
      "p.muted.keys",
      { id: "timeline-keys" },
      "Drag to pan, Ctrl and wheel to zoom, click to select. Keys: arrows select, Shift and arrows pan, + and - zoom, ",
      "Enter fits the selection, 0 shows all. For more, open ",
      h("a", { href: "perfetto.json", download: true }, "perfetto.json"),
      " in Perfetto.",
    ),
  );
}
