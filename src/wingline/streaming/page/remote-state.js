// State that a service owns. The page shows what the service reports, never what it requested.

import { RefusalError, updateResource } from "./api.js";
import { setOptionalText } from "./dom.js";

const REFUSAL_DURATION_MS = 10_000;

let refusalTimer;

export class RemoteState {
  /** The latest value; null while it is unknown. */
  value = null;
  /** The updates that have no response yet, oldest first. */
  pendingUpdates = [];

  #queue = Promise.resolve();
  #revision = 0;
  #hasUnconfirmedUpdate = false;

  /** Updates go to `path`, and `readValue` returns the value or null. Each change calls `onChange`. */
  constructor(path, readValue, onChange) {
    Object.assign(this, { path, readValue, onChange });
  }

  async refresh() {
    const revision = this.#revision;
    const value = await this.readValue();
    // A response that overlapped an update may predate it.
    if (revision !== this.#revision) return;
    this.value = value;
    if (value && this.#hasUnconfirmedUpdate) {
      this.#hasUnconfirmedUpdate = false;
      showError("");
    }
    this.onChange();
  }

  /** Send `update` after the pending ones, so that the last response is the latest value. */
  submit(update) {
    this.pendingUpdates.push(update);
    showError("");
    this.onChange();
    this.#queue = this.#queue.then(() => this.#send(update));
  }

  async #send(update) {
    try {
      this.value = await updateResource(this.path, update);
      this.pendingUpdates.shift();
    } catch (error) {
      this.pendingUpdates.shift();
      if (error instanceof RefusalError) {
        showError(`Not changed: ${error.message}`);
        refusalTimer = setTimeout(showError, REFUSAL_DURATION_MS, "");
      } else {
        this.value = null;
        this.#hasUnconfirmedUpdate = true;
        showError("The service did not confirm the change.");
      }
    }
    this.#revision++;
    this.onChange();
  }
}

function showError(message) {
  clearTimeout(refusalTimer);
  setOptionalText("error", message);
}
