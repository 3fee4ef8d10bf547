// The edges of a diagram, behind its nodes. An edge bows aside where it would pass behind a node that is not its own.

const BOWS = [0, 1.5, -1.5, 3, -3]; // how far aside the control point lies, in half-widths of a node
const MOST_PAIRS_TO_CHECK = 20000; // edges × nodes
const ARROW = { length: 8, halfWidth: 3.5 };

// `draw(rectangles)` takes each node as {x, y, halfWidth, halfHeight} about its centre.
function edgeLayer(edges, nodes, { directed = false, style = () => ({}) }) {
  const element = svg("svg", { class: "qbm-edges" });
  const paths = edges.map((_, e) => element.appendChild(svg("path", style(e))));

  // Pointing at a node picks out its edges and neighbours.
  const touching = nodes.map(() => []);
  edges.forEach(([u, v], e) => {
    touching[u].push(paths[e], nodes[v]);
    touching[v].push(paths[e], nodes[u]);
  });
  nodes.forEach((node, k) => {
    const mark = (isNear) => touching[k].forEach((each) => each.classList.toggle("qbm-near", isNear));
    node.onpointerenter = () => mark(true);
    node.onpointerleave = () => mark(false);
  });

  function draw(rectangles) {
    const obstacles = edges.length * nodes.length <= MOST_PAIRS_TO_CHECK ? rectangles : [];
    edges.forEach(([u, v], e) => {
      const via = clearestBend(rectangles[u], rectangles[v], obstacles);
      const start = onBorder(rectangles[u], via);
      const end = onBorder(rectangles[v], via);
      const curve = `M${start.x},${start.y} Q${via.x},${via.y} ${end.x},${end.y}`;
      paths[e].setAttribute("d", directed ? curve + arrowhead(via, end) : curve);
    });
  }
  return { element, draw };
}

// The control point of the least bowed quadratic curve that crosses no obstacle; or of the straight line.
function clearestBend(from, to, obstacles) {
  const length = Math.hypot(to.x - from.x, to.y - from.y);
  const normal = { x: (from.y - to.y) / length, y: (to.x - from.x) / length };
  const halfNode = Math.abs(normal.x) * from.halfWidth + Math.abs(normal.y) * from.halfHeight;
  const bends = BOWS.map((bow) => ({
    x: (from.x + to.x) / 2 + bow * halfNode * normal.x,
    y: (from.y + to.y) / 2 + bow * halfNode * normal.y,
  }));
  const others = obstacles.filter((each) => each !== from && each !== to);
  const isCovered = (point) => others.some((each) => covers(each, point));
  const isClear = (via) => !pointsAlong(onBorder(from, via), via, onBorder(to, via)).some(isCovered);
  return bends.find(isClear) ?? bends[0];
}

function pointsAlong(from, via, to, count = 24) {
  return Array.from({ length: count }, (_, k) => {
    const t = (k + 0.5) / count;
    const mix = (axis) => (1 - t) ** 2 * from[axis] + 2 * t * (1 - t) * via[axis] + t ** 2 * to[axis];
    return { x: mix("x"), y: mix("y") };
  });
}

function covers({ x, y, halfWidth, halfHeight }, point) {
  return Math.abs(point.x - x) < halfWidth && Math.abs(point.y - y) < halfHeight;
}

function onBorder({ x, y, halfWidth, halfHeight, isRound }, towards) {
  if (isRound) return { x, y }; // the disc hides the rest
  const share = Math.min(halfWidth / Math.abs(towards.x - x), halfHeight / Math.abs(towards.y - y));
  return { x: x + share * (towards.x - x), y: y + share * (towards.y - y) };
}

function arrowhead(from, tip) {
  const length = Math.hypot(tip.x - from.x, tip.y - from.y) || 1;
  const along = { x: (tip.x - from.x) / length, y: (tip.y - from.y) / length };
  const barb = (side) => [
    tip.x - ARROW.length * along.x + side * ARROW.halfWidth * along.y,
    tip.y - ARROW.length * along.y - side * ARROW.halfWidth * along.x,
  ];
  return ` M${barb(1)} L${tip.x},${tip.y} L${barb(-1)}`;
}
