// Plays a stream, reconnects automatically, and matches each displayed frame to its SEI.

import { readResource } from "./api.js";
import { PollingSession, UnsupportedCodecError, WebRtcSession } from "./sessions.js";

const CHECK_PERIOD_MS = 250;
const RATE_SAMPLES = 8;
const STALL_TIMEOUT_MS = 5000;
const RETRY_MS = 1000;
const MAX_STORED_INFOS = 300;
const MAX_INFO_AGE_TICKS = 0.25 * 90_000;
const UNREACHABLE_MESSAGE = "the service is unreachable";
// Firefox has no H.264 for WebRTC until it has downloaded a plug-in, but decodes it with WebCodecs.
const webRtcCodecs = window.RTCRtpReceiver?.getCapabilities("video").codecs ?? [];
const hasWebRtcH264 = webRtcCodecs.some(({ mimeType }) => mimeType === "video/H264");
const PreferredSession = hasWebRtcH264 || !window.VideoDecoder ? WebRtcSession : PollingSession;

export class Player {
  /** The decoded frame rate, and the received bit rate. */
  fps = 0;
  bitrate = 0;
  /** When the last frame was decoded, on `performance.now()`'s clock; null before the first. */
  decodedAt = null;
  /** Why the last attempt to connect failed. */
  errorMessage = "";

  #infos = new Map();
  #displayedFrame = null;
  #names = new Map();
  #session = null;
  #samples = [];
  #deadline = Infinity;

  /** `onFrame` receives the size and SEI of each displayed frame. */
  constructor(surfaces, onFrame, onUnsupportedCodec) {
    Object.assign(this, { surfaces, onFrame, onUnsupportedCodec });
    const { video } = surfaces;
    const onPresented = (_, { rtpTimestamp, width, height }) => {
      video.requestVideoFrameCallback(onPresented);
      this.onFrameDisplayed(video, rtpTimestamp, width, height);
    };
    video.requestVideoFrameCallback(onPresented);
    setInterval(() => this.#checkProgress(), CHECK_PERIOD_MS);
    addEventListener("pagehide", () => this.#session?.close());
  }

  get protocol() {
    return this.#session.protocol;
  }

  async play(stream, SessionType = this.#session?.constructor ?? PreferredSession) {
    this.#session?.close();
    const session = (this.#session = new SessionType(this));
    this.stream = stream;
    this.#samples = [];
    this.#deadline = performance.now() + STALL_TIMEOUT_MS;
    try {
      await session.run(stream);
      if (session === this.#session) this.#deadline = performance.now() + STALL_TIMEOUT_MS;
    } catch (error) {
      if (session !== this.#session) return;
      this.errorMessage = error instanceof TypeError ? UNREACHABLE_MESSAGE : error.message;
      this.#deadline = performance.now() + RETRY_MS;
      if (error instanceof UnsupportedCodecError) this.onUnsupportedCodec();
    }
  }

  storeInfo(timestamp, info) {
    for (const [id, name] of info?.names ?? []) this.#names.set(id, name);
    for (const box of info?.boxes ?? []) box.name = this.#names.get(box.classId) ?? "target";
    this.#infos.set(timestamp, info);
    if (this.#infos.size > MAX_STORED_INFOS) this.#infos.delete(this.#infos.keys().next().value);
    // The worker's message can arrive after its frame is displayed.
    if (this.#displayedFrame && this.#describesDisplayedFrame(timestamp)) this.#reportFrame();
  }

  onFrameDisplayed(surface, timestamp, width, height) {
    // The video stays in the page under the canvas: a hidden one would present no frames.
    this.surfaces.canvas.hidden = surface !== this.surfaces.canvas;
    this.#displayedFrame = { timestamp, width, height };
    this.#reportFrame();
  }

  /** Whether `timestamp` is that of the displayed frame, or of one just before it. */
  #describesDisplayedFrame(timestamp) {
    return (this.#displayedFrame.timestamp - timestamp) >>> 0 <= MAX_INFO_AGE_TICKS;
  }

  /** Report the displayed frame with its own SEI, or until that arrives, with the preceding one. */
  #reportFrame() {
    const { width, height } = this.#displayedFrame;
    const timestamp = [...this.#infos.keys()].findLast((key) => this.#describesDisplayedFrame(key));
    this.onFrame({ width, height, info: this.#infos.get(timestamp) ?? null });
  }

  async #checkProgress() {
    const session = this.#session;
    const totals = await session?.getTotals();
    if (!totals || session !== this.#session) return;
    const now = performance.now();
    if (totals.frames > (this.#samples.at(-1)?.frames ?? 0)) {
      this.decodedAt = now;
      this.errorMessage = "";
      this.#deadline = now + STALL_TIMEOUT_MS;
    }
    this.#samples = [...this.#samples.slice(-RATE_SAMPLES), { now, ...totals }];
    const [first] = this.#samples;
    const seconds = (now - first.now) / 1000 || 1;
    this.fps = Math.max(totals.frames - first.frames, 0) / seconds;
    this.bitrate = (8 * Math.max(totals.bytes - first.bytes, 0)) / seconds;
    if (now < this.#deadline && !(session.hasNoCandidatePair && window.VideoDecoder)) return;
    if (totals.frames) return this.#replaceOnceReachable(session);
    const isBlocked = session instanceof WebRtcSession && session.hasResponse;
    if (isBlocked) this.errorMessage ||= "WebRTC does not connect";
    // WebCodecs is available only in a secure context: localhost or TLS.
    this.play(this.stream, isBlocked && window.VideoDecoder ? PollingSession : PreferredSession);
  }

  /** After an outage the old session resumes immediately, while TCP's backoff delays a new one. */
  async #replaceOnceReachable(session) {
    this.#deadline = Infinity;
    const reachable = await readResource("streams");
    if (session !== this.#session || this.#deadline !== Infinity) return;
    if (reachable) return this.play(this.stream, PreferredSession);
    this.errorMessage = UNREACHABLE_MESSAGE;
    this.#deadline = performance.now() + RETRY_MS;
  }
}
