// Parses each frame's SEI before decoding, so that boxes are transmitted once, with their frame.

import { parseFrameInfo } from "./sei.js";

onrtctransform = ({ transformer }) => {
  const reader = new TransformStream({
    transform(frame, decoder) {
      const timestamp = frame.getMetadata().rtpTimestamp ?? frame.timestamp;
      postMessage({ timestamp, info: parseFrameInfo(new Uint8Array(frame.data)) });
      decoder.enqueue(frame);
    },
  });
  transformer.readable.pipeThrough(reader).pipeTo(transformer.writable).catch(() => {});
};
