// The two transports that receive a stream. Each notifies its player of frames.

import { parseFrameInfo } from "./sei.js";

const DECODERS = { h264: "avc1.640028", h265: "hev1.1.6.L120.90" };
const FRAME_HEADER_BYTES = 9;
const FIRST_ICE_CHECK_TIMEOUT_MS = 1500;
const MAX_UNDECODED_FRAMES = 4;
// Without a timeout, a request on a dead connection would block during TCP's backoff.
const REQUEST_TIMEOUT_MS = 5000;

/** The browser cannot decode this stream. */
export class UnsupportedCodecError extends Error {}

class Session {
  /** Whether the service has responded. If no video follows, the transport is at fault. */
  hasResponse = false;
  closed = false;

  constructor(player) {
    this.player = player;
  }

  async open(path, request) {
    const signal = AbortSignal.timeout(REQUEST_TIMEOUT_MS);
    const response = await fetch(path, { method: "POST", signal, ...request });
    this.hasResponse = response.ok || response.status === 406;
    if (!response.ok) {
      throw new (response.status === 406 ? UnsupportedCodecError : Error)((await response.json()).detail);
    }
    this.location = response.headers.get("Location");
    return response;
  }

  close() {
    if (this.location && !this.closed) {
      const signal = AbortSignal.timeout(REQUEST_TIMEOUT_MS);
      fetch(this.location, { method: "DELETE", keepalive: true, signal }).catch(() => {});
    }
    this.closed = true;
  }
}

export class WebRtcSession extends Session {
  protocol = "WebRTC";

  async run(stream) {
    const { player } = this;
    const peer = (this.peer = new RTCPeerConnection({ iceServers: [] }));
    const { receiver } = peer.addTransceiver("video", { direction: "recvonly" });
    if (window.RTCRtpScriptTransform) {
      this.worker = new Worker("sei-worker.js", { type: "module" });
      this.worker.onmessage = ({ data }) => player.storeInfo(data.timestamp, data.info);
      receiver.transform = new RTCRtpScriptTransform(this.worker);
    }
    peer.ontrack = ({ track }) => (player.surfaces.video.srcObject = new MediaStream([track]));
    await peer.setLocalDescription();
    const offer = { headers: { "Content-Type": "application/sdp" }, body: peer.localDescription.sdp };
    const response = await this.open(`whep/${stream}`, offer);
    await peer.setRemoteDescription({ type: "answer", sdp: await response.text() });
    this.describedAt = performance.now();
  }

  /** Whether ICE has no candidate pair to check, so that it cannot connect. */
  get hasNoCandidatePair() {
    const waitedMs = performance.now() - this.describedAt;
    return waitedMs > FIRST_ICE_CHECK_TIMEOUT_MS && this.peer.iceConnectionState === "new";
  }

  async getTotals() {
    const reports = await this.peer?.getStats().catch(() => null);
    const inbound = [...(reports?.values() ?? [])].find(({ type }) => type === "inbound-rtp");
    return { frames: inbound?.framesDecoded ?? 0, bytes: inbound?.bytesReceived ?? 0 };
  }

  close() {
    super.close();
    this.peer?.close();
    this.worker?.terminate();
  }
}

/** For a machine with no network, a browser that excludes loopback candidates, or a path that blocks UDP. */
export class PollingSession extends Session {
  protocol = "HTTP";
  #totals = { frames: 0, bytes: 0 };

  async run(stream) {
    const { codec } = await (await this.open(`frames/${stream}`)).json();
    const config = { codec: DECODERS[codec], optimizeForLatency: true };
    if (!(await VideoDecoder.isConfigSupported(config)).supported) {
      throw new UnsupportedCodecError(`this browser cannot decode ${codec.toUpperCase()}`);
    }
    const decoder = new VideoDecoder({ output: (frame) => this.#drawFrame(frame), error: () => {} });
    decoder.configure(config);
    try {
      while (!this.closed) {
        const response = await fetch(this.location);
        if (!response.ok) throw new Error((await response.json()).detail);
        this.#decode(decoder, await response.arrayBuffer());
        // Delay the next request, so that the service skips frames and this queue stays bounded.
        while (decoder.decodeQueueSize > MAX_UNDECODED_FRAMES) {
          await new Promise((resolve) => (decoder.ondequeue = resolve));
        }
      }
    } finally {
      if (decoder.state !== "closed") decoder.close();
    }
  }

  async getTotals() {
    return { ...this.#totals };
  }

  #decode(decoder, frames) {
    this.#totals.bytes += frames.byteLength;
    for (let offset = 0; offset < frames.byteLength; ) {
      const header = new DataView(frames, offset);
      const data = new Uint8Array(frames, offset + FRAME_HEADER_BYTES, header.getUint32(0));
      const [timestamp, type] = [header.getUint32(4), header.getUint8(8) ? "key" : "delta"];
      this.player.storeInfo(timestamp, parseFrameInfo(data));
      decoder.decode(new EncodedVideoChunk({ timestamp, type, data }));
      offset += FRAME_HEADER_BYTES + data.length;
    }
  }

  #drawFrame(frame) {
    const { canvas } = this.player.surfaces;
    const { displayWidth: width, displayHeight: height, timestamp } = frame;
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    canvas.getContext("2d").drawImage(frame, 0, 0);
    frame.close();
    this.#totals.frames++;
    if (!this.closed) this.player.onFrameDisplayed(canvas, timestamp, width, height);
  }
}
