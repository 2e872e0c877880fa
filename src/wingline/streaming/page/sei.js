// Reads Wingline's SEI from an H.264 or H.265 frame. wingline/video/sei.py writes it.

const UUID = "77696e676c696e659c3e5ba1d27f4801".match(/../g).map((pair) => parseInt(pair, 16));
const MODES = ["live", "fusion", "full"];
const GRID_PX = 2;
const MAX_ITEMS = 1000;
// The message comes before the slices, after at most the parameter sets and its own header.
const SEARCH_BYTES = 1024;

class BitReader {
  constructor(bytes, start) {
    this.bytes = bytes;
    this.offset = start;
    this.bitsLeft = 0;
  }

  readBit() {
    if (!this.bitsLeft) {
      const { bytes, offset } = this;
      if (bytes[offset] === 3 && bytes[offset - 1] === 0 && bytes[offset - 2] === 0) this.offset++;
      if (this.offset >= bytes.length) throw new RangeError("the SEI is truncated");
      this.byte = bytes[this.offset++];
      this.bitsLeft = 8;
    }
    return (this.byte >> --this.bitsLeft) & 1;
  }

  readFixed(count, value = 0) {
    while (count--) value = value * 2 + this.readBit();
    return value;
  }

  readUnsigned(order = 0) {
    let zeros = 0;
    while (!this.readBit()) zeros++;
    return this.readFixed(zeros + order, 1) - 2 ** order;
  }

  readSigned(order = 0) {
    const code = this.readUnsigned(order);
    return code % 2 ? (code + 1) / 2 : -code / 2;
  }

  readList(order, readItem) {
    const length = this.readUnsigned(order);
    if (length > MAX_ITEMS) throw new RangeError(`SEI list length ${length} exceeds ${MAX_ITEMS}`);
    return Array.from({ length }, readItem);
  }
}

/** Return the frame's mode, boxes and new class names, or null if it has no valid SEI. */
export function parseFrameInfo(bytes) {
  const start = bytes
    .subarray(0, SEARCH_BYTES)
    .findIndex((_, index) => UUID.every((byte, offset) => bytes[index + offset] === byte));
  if (start < 0) return null;
  try {
    return unpackFrameInfo(new BitReader(bytes, start + UUID.length));
  } catch {
    return null;
  }
}

function unpackFrameInfo(bits) {
  const mode = MODES[bits.readFixed(2)];
  const stale = Boolean(bits.readBit());
  bits.readFixed(2); // Whether a pose and the camera's motion follow, which the page does not show.
  const capturedMs = bits.readFixed(42);
  const names = bits.readList(0, () => [
    bits.readSigned(),
    new TextDecoder().decode(Uint8Array.from(bits.readList(3, () => bits.readFixed(8)))),
  ]);
  let [left, classId, trackId] = [0, 0, 0];
  const boxes = bits.readList(2, () => ({
    left: (left += GRID_PX * bits.readUnsigned(4)),
    top: GRID_PX * bits.readUnsigned(8),
    width: GRID_PX * bits.readUnsigned(4),
    height: GRID_PX * bits.readUnsigned(4),
    classId: (classId += bits.readSigned()),
    trackId: (trackId += bits.readSigned(1)),
    confidence: bits.readFixed(4) / 15,
    isStationary: Boolean(bits.readBit()),
  }));
  const backgroundAgeMs = mode === "fusion" ? bits.readUnsigned(10) : null;
  return { mode, stale, capturedMs, names, boxes, backgroundAgeMs };
}
