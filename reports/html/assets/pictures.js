// A picture for each kind of finding. Each returns a title, a body and perhaps a caption.

/** In a picture too wide for its box, the place where the ranks part must not be what is cut off. */
function revealParting(box) {
  const parting = box.querySelector(".parting");
  if (parting) new ResizeObserver(() => (box.scrollLeft = parting.offsetLeft + parting.offsetWidth - box.clientWidth)).observe(box);
  return box;
}

function alignedCollectives({ group, first, disagreement, rows, omitted }) {
  const used = rows.map(({ cells }) => cells.findLastIndex((issued) => issued.what) + 1);
  const columns = Array.from({ length: Math.max(disagreement - first + 1, ...used) }, (_, index) => first + index);
  const side = (sequence) => (sequence === disagreement ? "parting" : sequence < disagreement ? "agreed" : "after");
  const cell = (issued, sequence) => {
    if (!issued?.what) return h(`td.${side(sequence)}`, h("div.call.none", sequence < disagreement ? "not in the trace" : "not issued"));
    const [, operation, rest] = issued.what.match(/^(group creation|[^ ]*) ?(.*)$/s);
    return h(
      `td.${side(sequence)}`,
      h(
        "div.call",
        h("div", h("strong", operation), " ", rest),
        h("div.muted", { title: issued.place }, [lessFolder(issued.place), issued.step > 0 && `step ${issued.step}`].filter(Boolean).join(", ")),
        h("div.muted", issued.completed ? "✓ completed" : "… not completed"),
      ),
    );
  };
  const heading = (sequence) =>
    h(`th.${side(sequence)}`, { scope: "col" }, `#${sequence}`, sequence === disagreement && " ≠ first disagreement");
  const body = scroller(
    "Collectives by rank",
    h(
      "table.aligned",
      h("thead", h("tr", h("td"), columns.map(heading))),
      h("tbody", rows.map((row) =>
        h("tr", h("th", { scope: "row" }, rankChip(row.ranks, row.blamed)), columns.map((at, index) => cell(row.cells[index], at))),
      )),
    ),
  );
  return {
    title: `Collectives of group "${group}", in the order of issue`,
    body: revealParting(body),
    caption: omitted > 0 && `Not shown: ${countOf(omitted, "more row")}.`,
  };
}

function deviceMap({ gpus, omitted, omittedFaulty }) {
  const USES = { trains: ["good", "trains here"], stray: ["bad", "stray context"], shared: ["bad", "on the same GPU"] };
  const card = ({ device, name, uuid, users }) =>
    h(
      users.some(({ use }) => use !== "trains") ? "li.gpu.faulty" : "li.gpu",
      h("p", h("strong", `GPU ${device}`), " ", h("span.muted", name)),
      h("p.uuid", { title: uuid }, uuid),
      users.map(({ use, ranks }) => h("p.user", rankChip(ranks, use !== "trains"), status(...USES[use]))),
      users.length === 0 && h("p.user", status("idle", "no rank uses it")),
    );
  return {
    title: "Ranks on each GPU",
    body: h("ul.gpus", gpus.map(card)),
    caption: omitted > 0 && `Not shown: ${countOf(omitted, "more GPU")}, ${omittedFaulty || "none"} of them at fault.`,
  };
}

function streamLanes({ rank, lanes, waits }) {
  const lane = ({ name, work }, index) => [
    h("div.lane", { style: `grid-row: ${index + 1}` }),
    h("div.lane-name", { style: `grid-row: ${index + 1}` }, h("strong", name), h("div.muted", work)),
  ];
  const wait = ({ waiter, awaited, count, crossing }, index) => {
    const area = `grid-area: ${Math.min(waiter, awaited) + 1} / ${index + 2} / ${Math.max(waiter, awaited) + 2}`;
    const sentence = `${lanes[waiter].name} waits for ${lanes[awaited].name}`;
    return h(
      `div.wait.${awaited > waiter ? "down" : "up"}.${crossing ? "crossing" : "needed"}`,
      { style: area, role: "img", "aria-label": `${sentence}${crossing ? ", a crossing wait" : ""}` },
      h("span", crossing ? "✕ crossing wait" : "wait", count > 0 && ` × ${count}`),
    );
  };
  const columns = `grid-template-columns: minmax(12rem, 15rem) repeat(${Math.max(waits.length, 1)}, minmax(10rem, 1fr))`;
  return {
    title: `CUDA streams of rank ${rank}`,
    body: scroller("Streams", h("div.lanes", { style: columns }, lanes.map(lane), waits.toSorted((a, b) => b.crossing - a.crossing).map(wait))),
    caption: waits.length > 0 && "An arrow runs from the stream that waits to the one it waits for. A crossing wait exists only because of the mismatch.",
  };
}

function unorderedAccesses({ earlier, later, missing }) {
  const lane = ({ name, access, place }, row, column) => [
    h("div.lane", { style: `grid-row: ${row}` }),
    h("div.lane-name", { style: `grid-row: ${row}` }, h("strong", name)),
    h("div.call.access", { style: `grid-area: ${row} / ${column}` }, h("strong", access), h("div.muted", { title: place }, lessFolder(place))),
  ];
  const edge = h(
    "div.wait.up.missing",
    { style: "grid-area: 1 / 3 / 3", role: "img", "aria-label": `${later.name} does not wait for ${earlier.name}` },
    h("span", "✕ no wait"),
  );
  const columns = "grid-template-columns: minmax(9rem, 13rem) minmax(13rem, 1fr) 7rem minmax(13rem, 1fr)";
  return {
    title: "The two accesses",
    body: scroller("Accesses", h("div.lanes", { style: columns }, lane(earlier, 1, 2), edge, lane(later, 2, 4))),
    caption: ["The arrow is the order that is missing: ", h("code", missing)],
  };
}

function shardOverlap({ ranks, share }) {
  const cell = (part, a, b) => {
    if (a === b) return h("td.self", "–");
    // Rounding must not hide a small overlap, nor make a large one look whole.
    const percent = part === 0 || part === 1 ? part * 100 : clamp(Math.round(part * 100), 1, 99);
    const title = `rank ${ranks[b]} also had ${percent}% of rank ${ranks[a]}'s samples`;
    return h(`td.heat${Math.ceil(percent / 25)}`, { title }, `${percent}%`);
  };
  const dense = ranks.length > 8;
  return {
    title: "Samples that ranks have in common",
    body: scroller(
      "Overlap of shards",
      h(
        dense ? "table.heat.dense" : "table.heat",
        h("thead", h("tr", h("td"), ranks.map((rank) => h("th", { scope: "col" }, dense ? `${rank}` : `rank ${rank}`)))),
        h("tbody", share.map((row, a) => h("tr", h("th", { scope: "row" }, `rank ${ranks[a]}`), row.map((part, b) => cell(part, a, b))))),
      ),
    ),
    caption: [
      "The part of the row's samples that the column's rank had in the same epoch. Disjoint shards show 0%.",
      ranks.length >= 32 && " No more than 32 ranks are drawn.",
    ],
  };
}

function replicaHistory({ parameters, firstParameter, points, omitted }) {
  const parting = points.find((point) => point.differing > 0);
  const column = (point) =>
    h(
      point === parting ? "li.parting" : "li",
      h("span.flag", point === parting && "replicas part"),
      h("div.well", point.differing > 0 && h("div.level", { style: `height: ${(100 * point.differing) / parameters}%` })),
      point.differing > 0 ? status("bad", `${point.differing} of ${parameters}`) : status("good", "equal"),
      h("span.muted", point.step === 0 ? "when built" : `step ${point.step}`),
    );
  return {
    title: "Parameters that differ between replicas",
    body: revealParting(scroller("Comparisons of the replicas", h("ol.history", points.map(column)))),
    caption: [
      firstParameter && ["The first to differ is ", h("code", firstParameter), ". "],
      "Only the steps at which replicas were compared are drawn",
      omitted > 0 ? `, less ${omitted} far from the parting.` : ".",
    ],
  };
}

function epochOrders({ epochs, omitted }) {
  const orders = [...new Set(epochs.map((epoch) => epoch.order))];
  const card = ({ samplerEpoch, order }, index) => {
    const firstUse = epochs.findIndex((epoch) => epoch.order === order);
    return h(
      firstUse < index ? "li.faulty" : "li",
      h("p", h("strong", `Pass ${index + 1}`), h("span.muted", ` sampler's epoch ${samplerEpoch}`)),
      h("p.order", `order ${String.fromCharCode(65 + orders.indexOf(order))}`),
      firstUse < index ? status("bad", `same as pass ${firstUse + 1}`) : status("good", "new order"),
    );
  };
  return {
    title: "The order of samples in each pass over the loader",
    body: h("ol.epochs", epochs.map(card)),
    caption: omitted > 0 && `Not shown: ${omitted} later.`,
  };
}

function rankGrid({ title, columns, rows, omitted }) {
  const cell = ({ text, faulty }) => (faulty ? h("td.faulty", status("bad", text)) : h("td", text));
  const row = ({ ranks, blamed, cells }) => h("tr", h("th", { scope: "row" }, rankChip(ranks, blamed)), cells.map(cell));
  return {
    title,
    body: scroller(
      title,
      h("table.rank-grid", h("thead", h("tr", h("td"), columns.map((name) => h("th", { scope: "col" }, name)))), h("tbody", rows.map(row))),
    ),
    caption: omitted > 0 && `Not shown: ${countOf(omitted, "more row")}.`,
  };
}

function rankBars({ title, phases, rows, omitted }) {
  const longest = Math.max(...rows.map(({ seconds }) => seconds.reduce((sum, part) => sum + part, 0)));
  const inWords = (time, index) => `${phases[index]} ${(1000 * time).toFixed(time < 0.01 ? 1 : 0)} ms`;
  const part = (time, index) => h(`span.phase${index}`, { style: `width: ${(100 * time) / longest}%`, title: inWords(time, index) });
  const row = ({ ranks, blamed, seconds }) => [
    rankChip(ranks, blamed),
    h("div.parts", { role: "img", "aria-label": seconds.map(inWords).join(", ") }, seconds.map(part)),
  ];
  return {
    title,
    body: h("div.rank-bars", rows.map(row)),
    caption: [
      phases.map((name, index) => h("span.key", h(`span.phase${index}`), name)),
      `A whole bar is ${(1000 * longest).toFixed(0)} ms.`,
      omitted && " Not all ranks are drawn.",
    ],
  };
}

function picture(data) {
  const { title, body, caption } = {
    collectives: alignedCollectives,
    waits: waitGraph,
    devices: deviceMap,
    streams: streamLanes,
    unordered: unorderedAccesses,
    shards: shardOverlap,
    replicas: replicaHistory,
    epochs: epochOrders,
    grid: rankGrid,
    bars: rankBars,
  }[data.type](data);
  return h("figure", { "data-picture": data.type }, h("h3", title), body, caption && h("figcaption", caption));
}
