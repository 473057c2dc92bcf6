"use strict";

// A squarified treemap (Bruls, Huizing and van Wijk). A cell's area is its lines, and its bands are their verdicts.
const VERDICTS = ["production", "opt-in", "test-only", "unreached"];
// Live code is pale, so that dead code stands out.
const STRENGTHS = [18, 25, 70, 70];
const HEADER = 16;

function folderTree(files) {
  const made = (name, path) => ({ name, path, size: 0, lines: VERDICTS.map(() => 0), children: new Map() });
  const root = made("", "");
  for (const [path, lines] of files) {
    const nodes = [root];
    for (const name of path.split("/")) {
      const { children, path: above } = nodes.at(-1);
      if (!children.has(name)) children.set(name, made(name, above ? `${above}/${name}` : name));
      nodes.push(children.get(name));
    }
    for (const node of nodes) {
      node.lines = node.lines.map((sum, index) => sum + lines[index]);
      node.size = node.lines.reduce((sum, each) => sum + each);
    }
  }
  return root;
}

// Fills the shorter side with a row of cells, for as long as another cell makes the row's worst shape better.
function* squarify(nodes, [x, y, width, height]) {
  const left = nodes.filter((node) => node.size).sort((a, b) => b.size - a.size);
  const scale = (width * height) / left.reduce((sum, node) => sum + node.size, 0);
  while (left.length) {
    const side = Math.min(width, height);
    const depth = (row) => (row.reduce((sum, node) => sum + node.size, 0) * scale) / side;
    const worst = (row) => {
      const square = depth(row) ** 2 / scale;
      return Math.max(row[0].size / square, square / row.at(-1).size);
    };
    const row = [left.shift()];
    while (left.length && worst([...row, left[0]]) <= worst(row)) row.push(left.shift());
    const [thickness, isUpright] = [depth(row), width >= height];
    let along = 0;
    for (const node of row) {
      const length = (node.size * scale) / thickness;
      yield [node, isUpright ? [x, y + along, thickness, length] : [x + along, y, length, thickness]];
      along += length;
    }
    if (isUpright) [x, width] = [x + thickness, width - thickness];
    else [y, height] = [y + thickness, height - thickness];
  }
}

function bands(node) {
  let done = 0;
  const stops = node.lines.map((lines, index) => {
    const colour = `color-mix(in srgb, var(--${VERDICTS[index]}) ${STRENGTHS[index]}%, var(--page))`;
    return `${colour} ${(100 * done) / node.size}% ${(100 * (done += lines)) / node.size}%`;
  });
  return `linear-gradient(${stops.join()})`;
}

function drawTreemap(map, top, onChoose) {
  function draw(node, [x, y, width, height]) {
    let name = node.name;
    while (node.children.size === 1) {
      [node] = node.children.values();
      name += `/${node.name}`;
    }
    const isOpen = node.children.size && width > 70 && height > 3 * HEADER;
    const cell = map.appendChild(document.createElement("button"));
    const counts = node.lines.flatMap((lines, index) => (lines ? [`${lines} ${VERDICTS[index]}`] : []));
    cell.className = isOpen ? "folder" : "cell";
    cell.title = cell.ariaLabel = `${node.path}: ${counts.join(", ")} lines`;
    cell.textContent = width > 36 && height > HEADER ? name : "";
    cell.tabIndex = cell.textContent ? 0 : -1;
    cell.addEventListener("click", () => onChoose(node.path));
    Object.assign(cell.style, { left: `${x}px`, top: `${y}px`, width: `${width}px`, height: `${height}px` });
    if (isOpen) fill([...node.children.values()], [x + 2, y + HEADER, width - 4, height - HEADER - 2]);
    else cell.style.background = bands(node);
  }
  function fill(nodes, box) {
    for (const [node, inner] of squarify(nodes, box)) if (inner[2] * inner[3] > 4) draw(node, inner);
  }
  map.replaceChildren();
  while (top.children.size === 1) [top] = top.children.values();
  fill(top.children.size ? [...top.children.values()] : [top], [0, 0, map.clientWidth, map.clientHeight]);
}

