// The state of a heap after some step of an event log. event_log.rs encodes the changes that are applied
// here.
"use strict";

const formatCount = new Intl.NumberFormat("en-US").format;
const formatPlural = (number, noun) => `${formatCount(number)} ${noun}${number === 1 ? "" : "s"}`;

class Heap {
  constructor(timeline, log) {
    this.timeline = timeline;
    this.log = log;
    this.rewind();
  }

  rewind() {
    this.step = 0;
    this.end = this.timeline.start;
    this.blocks = new Map(); // By address.
    this.addresses = new Map(); // By id.
    this.nodes = new Map(); // By size.
    this.root = 0;
    this.rovers = new Map(); // By the smallest size of their list.
    this.indexed = 0;
    this.payload = 0;
    this.peak = 0;
    this.before = [];
    this.explanation = [];
    this.changed = new Set();
  }

  listBlocks() {
    const blocks = [];
    for (let address = this.timeline.start; address < this.end; address += blocks.at(-1).size) {
      blocks.push(this.blocks.get(address));
    }
    return blocks;
  }

  seek(step) {
    if (step === this.step) return;
    if (step < this.step) this.rewind();
    while (this.step < step) {
      const isLast = this.step === step - 1;
      if (isLast) this.before = this.listBlocks().map((block) => ({ ...block }));
      this.advance(isLast);
    }
  }

  // Only the step that is displayed needs an explanation.
  advance(isShown) {
    const [letter, id, bytes] = this.timeline.operations[this.step];
    const [address, examined, changes, requiredSize] = this.log.steps[this.step++];
    const old = letter === "a" ? undefined : this.blocks.get(this.addresses.get(id));
    this.changed = new Set();
    this.explanation = [];
    this.payload += bytes - (old?.payload ?? 0);
    this.peak = Math.max(this.peak, this.payload);
    for (const change of changes) {
      if (isShown) this.explanation.push(this.describe(...change));
      this.apply(...change);
    }
    this.addresses.set(id, address);
    if (address) {
      Object.assign(this.blocks.get(address), { id, payload: bytes });
      this.changed.add(address);
    }
    if (!isShown) return;
    const sizeText = address && `With tags and padding, it needs a block of ${formatCount(requiredSize)} bytes.`;
    const searchText =
      id === null ? "Freeing the null pointer does nothing." : this.describeSearch(old, address, examined);
    this.explanation = [sizeText, searchText, ...this.explanation].filter(Boolean);
  }

  describeSearch(old, address, examined) {
    if (!address) return old ? null : "A block of 0 bytes is the null pointer, so nothing changes.";
    if (old?.address === address) return "The block is resized in place.";
    const blocks = formatPlural(examined, "block");
    const search = examined ? `The search examines ${blocks}.` : "There is no block to examine.";
    return old ? `The block cannot grow in place. ${search}` : search;
  }

  // Returns the explanation of a change. It is called before the change is applied.
  describe(kind, address, size) {
    const block = this.blocks.get(address);
    const location = `at ${formatCount(address)}`;
    switch (kind) {
      case "g":
        return `No free block fits, so the heap grows by ${formatCount(size)} bytes.`;
      case "t":
        return `Take the free block of ${formatCount(block.size)} bytes ${location}.`;
      case "f":
        return `Mark the ${formatCount(block.size)} bytes ${location} as free.`;
      case "s":
        return `Split it: keep ${formatCount(size)} bytes, and free the other ${formatCount(block.size - size)}.`;
      case "m": {
        const after = this.blocks.get(address + block.size).size;
        const sum = `${formatCount(block.size)} + ${formatCount(after)} = ${formatCount(block.size + after)} bytes`;
        return `${block.isFree ? `Merge two free neighbours ${location}` : "Absorb the free block after it"}: ${sum}.`;
      }
      case "c":
        return `Copy ${formatCount(address)} bytes to the new block.`;
      default:
        return null;
    }
  }

  apply(kind, address, first, second) {
    const block = this.blocks.get(address);
    switch (kind) {
      case "g":
        this.addFree(address, first);
        this.end += first;
        break;
      case "t":
        block.isFree = false;
        break;
      case "f":
        this.addFree(address, block.size);
        break;
      case "s":
        this.addFree(address + first, block.size - first);
        block.size = first;
        break;
      case "m": {
        const after = this.blocks.get(address + block.size);
        this.blocks.delete(after.address);
        this.changed.delete(after.address);
        this.changed.add(address);
        block.size += after.size;
        break;
      }
      case "i":
        Object.assign(block, { indexed: ++this.indexed, smallest: first ?? 0, largest: second });
        break;
      case "n":
        this.nodes.set(address, { size: address, children: first, isRed: second === 1 });
        break;
      case "o":
        this.root = address;
        break;
      case "r":
        this.rovers.set(address, first);
        break;
    }
  }

  addFree(address, size) {
    this.blocks.set(address, { address, size, isFree: true });
    this.changed.add(address);
  }
}
