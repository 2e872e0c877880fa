// The side panel's class filter.

import { readResource, runPeriodically } from "./api.js";
import { getElement, setText } from "./dom.js";
import { RemoteState } from "./remote-state.js";

const REFRESH_PERIOD_MS = 3000;
const ALL = "all";

export class ClassFilter {
  #state = new RemoteState("classes", () => readResource("classes"), () => this.#render());
  #renderedJson = "";

  constructor() {
    getElement("class-form").onsubmit = (event) => {
      event.preventDefault();
      this.#state.submit({ action: "add", name: getElement("add-class").value });
    };
    runPeriodically(() => this.#state.refresh(), REFRESH_PERIOD_MS);
  }

  #render() {
    const { value, pendingUpdates } = this.#state;
    // Rebuilding the list would close it while it is open.
    const json = JSON.stringify([value, pendingUpdates]);
    if (json === this.#renderedJson) return;
    this.#renderedJson = json;
    const { names = [], known = [] } = value ?? {};
    const pendingActions = new Map(pendingUpdates.map(({ name, action }) => [name, action]));
    const shownNames = [...new Set([...names, ...pendingActions.keys()])];
    const isLast = names.filter((name) => pendingActions.get(name) !== "remove").length < 2;
    const focusedName = document.activeElement.closest("#classes button")?.value;
    const chips = shownNames.map((name) => this.#createChip(name, pendingActions.get(name), isLast));
    getElement("classes").replaceChildren(...chips);
    chips.find((chip) => chip.value === focusedName)?.focus();

    const list = getElement("add-class");
    const choices = [ALL, ...known.toSorted()].filter((name) => !shownNames.includes(name));
    const options = choices.map((name) => new Option(name, name, false, name === list.value));
    list.replaceChildren(new Option(names.includes(ALL) ? "Look only for…" : "Also look for…", ""), ...options);
    getElement("class-form").hidden = known.length < 2;
    let hint = isLast && !names.includes(ALL) ? "The last class stays until you add another." : "";
    if (known.length < 2) hint = "This detector reports motion only.";
    setText("classes-hint", value ? hint : "Unknown: the detector is unreachable.");
  }

  #createChip(name, pendingAction, isLast) {
    const chip = document.createElement("button");
    const isRemovable = !pendingAction && !isLast;
    chip.value = name;
    chip.textContent = name + { add: " (adding…)", remove: " (removing…)", undefined: "" }[pendingAction];
    chip.ariaBusy = String(Boolean(pendingAction));
    chip.ariaDisabled = String(!isRemovable); // Unlike `disabled`, it keeps the focus.
    if (isRemovable) {
      chip.title = `Stop looking for ${name}`;
      chip.onclick = () => this.#state.submit({ action: "remove", name });
    }
    return chip;
  }
}
