// Draws a heap into one panel.

const MAP_ROWS = 16;
// Approximately the pixels in a row. Narrower blocks are merged, which bounds the time to draw a large heap.
const MAP_COLUMNS = 600;
const MAX_LIST_LENGTH = 40;
// In pixels. A tree that cannot give each node a column this wide labels only its top levels.
const NODE_WIDTH = 34;
const LEVEL_HEIGHT = 36;
const LABELLED_LEVELS = 3;
const INDEX_DESCRIPTIONS = {
  implicit: "No list: a search walks every block, by the sizes in the headers.",
  explicit: "One list links the free blocks, the newest first.",
  segregated: "Each class of sizes has a list, and a search starts in the request's own.",
  rbtree: "A red-black tree orders the free blocks by size.",
};
const FIT_DESCRIPTIONS = {
  first: "It takes the first block that fits.",
  next: "It takes the first that fits, starting from the rover ▾.",
  best: "It takes the smallest block that fits.",
};

// Strings in `children` become text nodes, never markup.
function createElement(tag, properties = {}, children = []) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function createNote(text) {
  return createElement("p", { className: "note" }, [text]);
}

// Creates the element for a block. Elements with the same key are highlighted together.
function createBlock(heap, block, classes, children) {
  const name = block.blockCount ? `${block.blockCount} small blocks` : block.isFree ? "Free" : `Id ${block.id}`;
  const description = block.payload ? `${name}, with ${formatCount(block.payload)} bytes of payload` : name;
  const isChanged = heap.blocks.get(block.address) === block && heap.changed.has(block.address);
  const className = `${classes} ${block.isFree ? "free" : "used"}${isChanged ? " modified" : ""}`;
  const title = `${description}: ${formatCount(block.size)} bytes at ${formatCount(block.address)}`;
  const node = createElement("div", { className, title }, children);
  node.dataset.key = block.isFree || block.blockCount ? `${heap.log.name} ${block.address}` : block.id;
  return node;
}

// Shades the payload in the part of a block from offset `from` to `to`. The header comes first.
function shadePayload(piece, block, from, to) {
  const share = (offset) => `${(100 * (offset - from)) / (to - from)}%`;
  if (block.isFree) return;
  piece.style.setProperty("--from", share(4));
  piece.style.setProperty("--to", share(4 + block.payload));
}

function drawTotals(heap) {
  const free = heap.listBlocks().filter((block) => block.isFree);
  const metrics = [
    [formatCount(heap.end), "bytes of heap"],
    [`${((100 * heap.peak) / heap.end).toFixed(1)}%`, "utilisation so far"],
    [formatCount(free.length), free.length === 1 ? "free block" : "free blocks"],
  ];
  return metrics.map(([value, name]) => createElement("div", {}, [createElement("b", {}, [value]), name]));
}

// Draws the changed blocks and their neighbours, before and after the step. Each interval between two block
// boundaries is a grid column, so that the rows align and small blocks are wide enough for their labels.
function drawDetail(heap) {
  const after = heap.listBlocks();
  const isNear = (_, index) => [-1, 0, 1].some((offset) => heap.changed.has(after[index + offset]?.address));
  const shown = after.filter(isNear);
  const end = (block) => block.address + block.size;
  const overlaps = (first) => (second) => first.address < end(second) && second.address < end(first);
  const rows = { before: heap.before.filter((block) => shown.some(overlaps(block))), after: shown };
  const all = [...rows.before, ...shown];
  if (all.length === 0) return [];
  const edges = [...new Set(all.flatMap((block) => [block.address, end(block)]))].sort((a, b) => a - b);
  const widths = edges.slice(1).map((edge, index) => {
    const interval = { address: edges[index], size: edge - edges[index] };
    return all.some(overlaps(interval)) ? `minmax(0, ${8 + Math.sqrt(Math.min(interval.size, 2048))}fr)` : "1rem";
  });
  const cells = Object.entries(rows).flatMap(([name, blocks], row) => {
    const label = createElement("span", { className: "note", style: `grid-area: ${row + 1} / 1` }, [name]);
    const drawn = blocks.map((block) => {
      const lines = [createElement("b", {}, [block.isFree ? "free" : `#${block.id}`]), formatCount(block.size)];
      const cell = createBlock(heap, block, "block", lines);
      const [left, right] = [block.address, end(block)].map((edge) => edges.indexOf(edge) + 2);
      cell.style.gridArea = `${row + 1} / ${left} / auto / ${right}`;
      shadePayload(cell, block, 0, block.size);
      return cell;
    });
    return [label, ...drawn];
  });
  return [createElement("div", { style: `grid-template-columns: 3rem ${widths.join(" ")}` }, cells)];
}

// Merges each run of blocks smaller than `minSize` into groups of about that size.
function mergeSmallBlocks(blocks, minSize, isUnmergeable) {
  const groups = [];
  let group = null;
  for (const block of blocks) {
    if (block.size >= minSize || isUnmergeable(block)) {
      groups.push(block);
      group = null;
    } else if (!group || group.size >= minSize) {
      groups.push((group = { ...block, payload: block.payload ?? 0, free: block.isFree ? block.size : 0 }));
    } else {
      group.blockCount = (group.blockCount ?? 1) + 1;
      group.size += block.size;
      group.payload += block.payload ?? 0;
      group.free += block.isFree ? block.size : 0;
      group.isFree = 2 * group.free > group.size;
    }
  }
  return groups;
}

// `largest` is the same for both panels, so that their maps have one scale.
function drawMap(heap, largest) {
  const start = heap.timeline.start;
  const perRow = 1024 * Math.max(1, Math.ceil((largest - start) / MAP_ROWS / 1024));
  const rows = Array.from({ length: Math.ceil((largest - start) / perRow) }, () => createElement("div"));
  const rover = heap.log.index === "implicit" && heap.rovers.get(0);
  const isUnmergeable = ({ address }) => address === rover || heap.changed.has(address);
  for (const block of mergeSmallBlocks(heap.listBlocks(), perRow / MAP_COLUMNS, isUnmergeable)) {
    for (let from = 0; from < block.size; ) {
      const offset = block.address - start + from;
      const len = Math.min(block.size - from, perRow - (offset % perRow));
      const name = len < perRow / 16 ? "" : block.isFree ? formatCount(block.size) : `#${block.id}`;
      const piece = createBlock(heap, block, from === 0 && block.address === rover ? "block rover" : "block", [name]);
      piece.style.left = `${(100 * (offset % perRow)) / perRow}%`;
      piece.style.width = `${(100 * len) / perRow}%`;
      piece.classList.toggle("thin", len < perRow / 150);
      shadePayload(piece, block, from, from + len);
      rows[Math.floor(offset / perRow)].append(piece);
      from += len;
    }
  }
  return [...rows, createNote(`Addresses run from the top left, ${formatCount(perRow)} bytes to a row.`)];
}

function drawList(heap, name, blocks) {
  const rover = heap.log.fit === "next" && heap.rovers.get(blocks[0].smallest);
  const classes = (block) => (block.address === rover ? "chip rover" : "chip");
  const chip = (block) => createBlock(heap, block, classes(block), [formatCount(block.size)]);
  const omitted = blocks.length - MAX_LIST_LENGTH;
  const more = omitted > 0 ? [createNote(`and ${formatCount(omitted)} more`)] : [];
  const label = createElement("span", { className: "note" }, [name]);
  const chips = createElement("div", {}, [...blocks.slice(0, MAX_LIST_LENGTH).map(chip), ...more]);
  return createElement("div", { className: "list" }, [label, chips]);
}

function groupBy(blocks, key) {
  const groups = new Map();
  for (const block of blocks) {
    if (!groups.has(block[key])) groups.set(block[key], []);
    groups.get(block[key]).push(block);
  }
  return groups;
}

// Nodes are laid out in order of size from the left, with a row for each level.
function drawTree(heap, free, panelWidth) {
  const bySize = groupBy(free, "size");
  const width = Math.min((panelWidth - NODE_WIDTH) / (bySize.size + 1), 2 * NODE_WIDTH);
  const [edges, chips] = [[], []];
  let levels = 0;
  const layOut = (size, depth) => {
    if (!size) return null;
    const node = heap.nodes.get(size);
    const left = layOut(node.children[0], depth + 1);
    const position = { x: (chips.length + 1) * width, y: (depth + 0.5) * LEVEL_HEIGHT };
    const blocks = bySize.get(size);
    const changed = blocks.find((block) => heap.changed.has(block.address));
    const isLabelled = width >= NODE_WIDTH || depth < LABELLED_LEVELS || changed;
    const label = [formatCount(size), createElement("small", {}, [blocks.length > 1 ? ` ×${blocks.length}` : ""])];
    const classes = node.isRed ? "chip red" : "chip black";
    const chip = createBlock(heap, changed ?? blocks[0], classes, isLabelled ? label : []);
    Object.assign(chip.style, { left: `${position.x}px`, top: `${position.y}px` });
    chips.push(chip);
    for (const child of [left, layOut(node.children[1], depth + 1)].filter(Boolean)) {
      const deltaX = child.x - position.x;
      const line = `width: ${Math.hypot(deltaX, LEVEL_HEIGHT)}px; rotate: ${Math.atan2(LEVEL_HEIGHT, deltaX)}rad`;
      const style = `left: ${position.x}px; top: ${position.y}px; ${line}`;
      edges.push(createElement("div", { className: "edge", style }));
    }
    levels = Math.max(levels, depth + 1);
    return position;
  };
  layOut(heap.root, 0);
  const style = `width: ${(chips.length + 1) * width}px; height: ${levels * LEVEL_HEIGHT}px`;
  return [createElement("div", { className: "tree", style }, [...edges, ...chips])];
}

function drawIndex(heap, panelWidth) {
  const free = heap.listBlocks().filter((block) => block.isFree);
  if (free.length === 0) return [createNote("There are none.")];
  if (heap.log.index === "implicit") return [drawList(heap, "by address", free)];
  if (heap.log.index === "rbtree") return drawTree(heap, free, panelWidth);
  const newestFirst = free.sort((a, b) => a.smallest - b.smallest || b.indexed - a.indexed);
  const name = ({ smallest, largest }) =>
    !largest ? "head" : formatCount(smallest) + (smallest === largest ? "" : `–${formatCount(largest)}`);
  const lists = [...groupBy(newestFirst, "smallest").values()].map((list) => drawList(heap, name(list[0]), list));
  return [createElement("div", { className: "linked" }, lists)];
}

function drawPanel(panel, heap, largest) {
  const parts = {
    about: [`${INDEX_DESCRIPTIONS[heap.log.index]} ${FIT_DESCRIPTIONS[heap.log.fit]}`],
    totals: drawTotals(heap),
    detail: drawDetail(heap),
    explanation: heap.explanation.map((sentence) => createElement("li", {}, [sentence])),
    map: drawMap(heap, largest),
    index: drawIndex(heap, panel.clientWidth),
  };
  for (const [name, children] of Object.entries(parts)) panel.querySelector(`.${name}`).replaceChildren(...children);
  const [index, modified] = [".index", ".index .modified"].map((selector) => panel.querySelector(selector));
  if (modified) index.scrollTop += modified.getBoundingClientRect().top - index.getBoundingClientRect().top - 100;
}
