// Who waits for whom. The browser lays out the boxes, in a row or a column, and the arrows follow them.

function waitGraph({ nodes }) {
  const boxes = nodes.map((node) =>
    h(
      node.blamed ? "div.node.blamed" : "div.node",
      h("p", rankChip(node.ranks, node.blamed), " ", node.blamed && blameTag()),
      h("p.text", node.text),
      node.targets.length > 0 &&
        h("p.muted", "for ", describeRanks(uniteRanks(node.targets.map((target) => nodes[target].ranks)))),
    ),
  );
  const edges = nodes.flatMap((node, from) => node.targets.map((to) => [from, to]));
  if (nodes.some((node) => node.allArrived)) {
    nodes.forEach((node, from) => node.allArrived && edges.push([from, boxes.length]));
    boxes.push(h("div.node.outside", h("p", h("strong", "the network, a GPU or a stopped process")), h("p.muted", "every rank has arrived")));
  }

  const arrows = svg("svg", { "aria-hidden": "true" });
  const graph = h("div.graph", boxes, arrows);
  const frame = h("div", graph);
  graph.classList.toggle("arcs", edges.some(([from, to]) => Math.abs(from - to) > 1));
  const draw = () => {
    const ROOM_OF_BOX = 250;
    const inRow = frame.clientWidth >= boxes.length * ROOM_OF_BOX;
    graph.classList.toggle("column", !inRow);
    arrows.replaceChildren(...edges.map(([from, to]) => arrow(from, to, boxes, edges, inRow)));
  };
  // Drawing may change the frame's height, which an observer's own callback must not do.
  new ResizeObserver(() => requestAnimationFrame(draw)).observe(frame);
  return { title: "Who waits for whom", body: frame };
}

/** Works in "along" and "across" the line of boxes, so that a row and a column are one case. */
function arrow(from, to, boxes, edges, inRow) {
  const extent = ({ offsetLeft: x, offsetTop: y, offsetWidth: width, offsetHeight: height }) =>
    inRow ? { start: x, end: x + width, near: y, far: y + height } : { start: y, end: y + height, near: x, far: x + width };
  const point = (along, across) => (inRow ? `${along},${across}` : `${across},${along}`);
  const [a, b] = [extent(boxes[from]), extent(boxes[to])];
  const sign = Math.sign(to - from);
  const HEAD = 9;

  let line, head;
  if (Math.abs(to - from) === 1) {
    const mutual = edges.some(([otherFrom, otherTo]) => otherFrom === to && otherTo === from);
    const across = (a.near + a.far) / 2 - (mutual ? 12 * sign : 0);
    const [tail, tip] = sign > 0 ? [a.end, b.start] : [a.start, b.end];
    line = `M${point(tail, across)} L${point(tip - HEAD * sign, across)}`;
    head = [point(tip, across), point(tip - HEAD * sign, across - 5), point(tip - HEAD * sign, across + 5)];
  } else {
    const [tail, tip] = [(a.start + a.end) / 2 + 10 * sign, (b.start + b.end) / 2 - 10 * sign];
    const bend = a.far + 14 + 5 * Math.abs(to - from);
    line = `M${point(tail, a.far)} L${point(tail, bend)} L${point(tip, bend)} L${point(tip, b.far + HEAD)}`;
    head = [point(tip, b.far), point(tip - 5, b.far + HEAD), point(tip + 5, b.far + HEAD)];
  }
  return svg("g", { class: "arrow" }, svg("path", { d: line }), svg("polygon", { points: head.join(" ") }));
}
