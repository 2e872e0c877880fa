import { readResource, runPeriodically } from "./api.js";
import { ClassFilter } from "./classes.js";
import { Controls } from "./controls.js";
import { getElement, setOptionalText, setText } from "./dom.js";
import { drawBoxes, formatRate } from "./drawing.js";
import { Player } from "./player.js";

const FREEZE_THRESHOLD_MS = 1500;
const REFRESH_MS = 250;
const RETRY_MS = 1000;
const CAMERA_PERIOD_MS = 2000;

let service;
while (!(service = await readResource("streams"))) {
  setOptionalText("notice", "The service is unreachable: retrying");
  await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
}
const controls = service.controls ? new Controls() : null;
if (controls) new ClassFilter();
let hasCamera = service.has_camera;
let frame = { width: 0, height: 0, info: null };

const player = new Player(
  { video: getElement("video"), canvas: getElement("decoded-frame") },
  (displayedFrame) => {
    frame = displayedFrame;
    drawOverlay();
  },
  // The fused stream is always H.264, so it is the fallback for a browser that cannot play H.265.
  () => player.stream !== "fused" && selectStream("fused"),
);

function selectStream(stream) {
  getElement("fused").checked = stream === "fused";
  player.play(stream);
}

function drawOverlay() {
  const boxes = getElement("boxes").checked ? (frame.info?.boxes ?? []) : [];
  drawBoxes(getElement("overlay"), frame, boxes);
}

function describeTargets() {
  const { info } = frame;
  if (!info) return window.RTCRtpScriptTransform ? "" : "This browser cannot read the boxes.";
  if (info.stale) return "";
  const counts = new Map();
  for (const { name } of info.boxes) counts.set(name, (counts.get(name) ?? 0) + 1);
  const parts = [...counts].sort().map(([name, count]) => `${name} × ${count}`);
  if (!parts.length) parts.push("No targets");
  if (info.backgroundAgeMs !== null) {
    parts.push(`background ${(info.backgroundAgeMs / 1000).toFixed(1)} s old`);
  }
  return parts.join("  ·  ");
}

/** Frames without a camera have no detections, so a viewer asks only while those are stale. */
async function refreshCameraState() {
  const mayBeLost = hasCamera === false || (frame.info?.stale ?? true);
  if (!controls && mayBeLost) hasCamera = (await readResource("streams"))?.has_camera;
}

function renderStatus() {
  const started = player.decodedAt !== null;
  const ageMs = performance.now() - player.decodedAt;
  const frozen = started && ageMs > FREEZE_THRESHOLD_MS;
  const live = started && !frozen;
  const cameraError = controls?.status?.camera_problem;
  const isCameraLost = controls ? Boolean(cameraError) : hasCamera === false;
  const cause = player.errorMessage && `: ${player.errorMessage}`;
  let notice = "";
  if (frozen) notice = `No video for ${Math.round(ageMs / 1000)} s${cause}`;
  else if (!started) notice = cause && `No video${cause}`;
  else if (isCameraLost) notice = cameraError ? `No camera: ${cameraError}` : "No camera";
  else if (frame.info?.stale) notice = "No fresh detections: sending the full frame";
  setOptionalText("notice", notice);
  getElement("stage").classList.toggle("frozen", frozen);
  getElement("state").classList.toggle("live", live && !isCameraLost && !frame.info?.stale);
  if (live) setText("state", isCameraLost ? "No camera" : "Live");
  else setText("state", started ? "Reconnecting" : "Connecting");
  const size = `${frame.width}×${frame.height}`;
  const rates = `${Math.round(player.fps)} fps · ${formatRate(player.bitrate)} over ${player.protocol}`;
  setText("received", live ? `${size} · ${rates}` : "");
  setText("targets", live ? describeTargets() : "");
}

getElement("fused-choice").hidden = service.streams.length < 2;
getElement("fused").onchange = ({ target }) => selectStream(target.checked ? "fused" : "roi");
getElement("boxes").onchange = drawOverlay;
getElement("full-screen").onclick = () => getElement("stage").requestFullscreen();
new ResizeObserver(drawOverlay).observe(getElement("stage"));
runPeriodically(refreshCameraState, CAMERA_PERIOD_MS);
setInterval(renderStatus, REFRESH_MS);
selectStream(service.streams[0]);
