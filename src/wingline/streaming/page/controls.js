// The side panel's mode, rates and recording.

import { readResource, runPeriodically } from "./api.js";
import { getElement, setText } from "./dom.js";
import { CHART_POINTS, drawChart, formatRate } from "./drawing.js";
import { RemoteState } from "./remote-state.js";

const STATUS_PERIOD_MS = 1000;
const UNKNOWN_HINT = "Unknown: the service is unreachable.";
const MODE_HINTS = {
  VIDEO_MODE_LIVE: "Sharp targets on a coarser, moving background.",
  VIDEO_MODE_FUSION: "Targets at the full rate, a background every 2 s. Best in the fused view.",
  VIDEO_MODE_FULL: "The full frame at the targets' quality.",
};
const DEGRADATION_LABELS = { full: "none", background: "background", frame_rate: "frame rate" };

export class Controls {
  /** The service's latest status; null while it is unreachable. */
  status = null;
  #points = [];
  #settings = new RemoteState("settings", () => this.#readSettings(), () => this.#renderSettings());

  constructor() {
    getElement("controls").hidden = false;
    for (const button of getElement("modes").children) {
      button.onclick = () => this.#settings.submit({ mode: button.value });
    }
    getElement("record").onclick = () => {
      if (getElement("record").ariaDisabled === "true") return;
      this.#settings.submit({ recording: !this.#settings.value.recording });
    };
    runPeriodically(() => this.#settings.refresh(), STATUS_PERIOD_MS);
  }

  async #readSettings() {
    const compare = getElement("compare").checked && !document.hidden;
    this.status = await readResource(`status?compare=${compare}`);
    this.#renderRates();
    return this.status?.settings ?? null;
  }

  #renderRates() {
    const { status } = this;
    const { bitrate_bps: stream, target_bps: limit, comparison } = status ?? {};
    const point = { stream, full: comparison?.full_frame_bps, limit };
    this.#points = [...this.#points.slice(1 - CHART_POINTS), point];
    drawChart(getElement("chart"), this.#points);
    if (!status) {
      for (const value of document.querySelectorAll("dd")) value.textContent = "–";
      return;
    }
    setText("bitrate", formatRate(stream));
    setText("full-bitrate", comparison ? formatRate(comparison.full_frame_bps) : "–");
    setText("saving", comparison ? `${Math.round(100 * comparison.saving_fraction)}%` : "–");
    setText("limit", limit ? formatRate(limit) : "no limit");
    setText("degradation", DEGRADATION_LABELS[status.rung] ?? status.rung);
    setText("fps", `${Math.round(status.sent_fps)} of ${Math.round(status.camera_fps)} fps`);
    setText("viewers", String(status.viewers.length));
  }

  #renderSettings() {
    const { value: settings, pendingUpdates } = this.#settings;
    const pending = Object.assign({}, ...pendingUpdates);
    for (const button of getElement("modes").children) {
      button.ariaChecked = String(button.value === settings?.mode);
      button.ariaBusy = String(button.value === pending.mode);
    }
    setText("mode-hint", pending.mode ? "Changing…" : (MODE_HINTS[settings?.mode] ?? UNKNOWN_HINT));

    const record = getElement("record");
    const isRecordingPending = "recording" in pending;
    record.ariaPressed = settings ? String(settings.recording) : "mixed";
    record.ariaBusy = String(isRecordingPending);
    record.ariaDisabled = String(isRecordingPending || !settings);
    setText("record", settings?.recording ? "Stop recording" : "Record");
    setText("record-hint", isRecordingPending ? "Changing…" : this.#describeRecording(settings));
  }

  #describeRecording(settings) {
    if (!settings) return UNKNOWN_HINT;
    // Just after an update, the status still describes the previous recording.
    if (settings.recording !== this.status?.settings.recording) return "Changing…";
    const { recording_problem: error, recording_name: name } = this.status;
    if (error) return `Stopped: ${error}`;
    return name ? `${settings.recording ? "Writing" : "Saved"} ${name}` : "Saved on board, as sent.";
  }
}
