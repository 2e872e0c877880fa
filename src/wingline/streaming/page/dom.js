// Strings from the services are inserted as text, never as markup.

export const getElement = (id) => document.getElementById(id);

export function setText(id, text) {
  // Assigning identical text would make a screen reader repeat it.
  if (getElement(id).textContent !== text) getElement(id).textContent = text;
}

export function setOptionalText(id, text) {
  setText(id, text);
  getElement(id).hidden = !text;
}
