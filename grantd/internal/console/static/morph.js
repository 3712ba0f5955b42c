// Brings a part of the page up to date, and keeps what the person has focused, ticked, typed, opened or scrolled.

// A button that has just appeared or moved is off for this many milliseconds, so that an agent cannot time a request to
// put it under a click that was meant for something else.
const settleTime = 700;

// morph makes the children of a live element those of a fresh one. An element with an id is matched by that.
export function morph(live, fresh) {
  const byID = new Map([...live.children].filter((child) => child.id).map((child) => [child.id, child]));
  const wanted = new Set([...fresh.children].map((child) => child.id));
  for (const [id, child] of byID) if (!wanted.has(id)) child.remove();
  let next = live.firstChild;
  for (const node of [...fresh.childNodes]) {
    const match = node.id ? byID.get(node.id) : next?.id ? null : next;
    if (match?.nodeName !== node.nodeName) {
      live.insertBefore(node, next);
      continue;
    }
    if (match === next) next = next.nextSibling;
    else live.insertBefore(match, next);
    update(match, node);
  }
  while (next) {
    const stale = next;
    next = next.nextSibling;
    stale.remove();
  }
}

function update(live, fresh) {
  if (live.isEqualNode(fresh)) return;
  if (live.nodeType !== Node.ELEMENT_NODE) {
    live.nodeValue = fresh.nodeValue;
    return;
  }
  const kept = (name) => name === "open" || name === "aria-disabled";
  for (const name of live.getAttributeNames()) if (!fresh.hasAttribute(name) && !kept(name)) live.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (live.getAttribute(name) !== value && !kept(name)) live.setAttribute(name, value);
  const atEnd = live.matches(".follow") && live.scrollHeight - live.scrollTop - live.clientHeight < 8;
  morph(live, fresh);
  if (atEnd) live.scrollTop = live.scrollHeight;
}

const timers = new WeakMap();

// guardButtons makes a change that nobody asked for, and briefly turns off the deciding buttons that it has moved or added.
export function guardButtons(change) {
  const buttons = () => [...document.querySelectorAll("#view button[formaction]")];
  const place = (button) => {
    const { top, left } = button.getBoundingClientRect();
    return [Math.round(top), Math.round(left), button.formAction, button.name, button.value, button.form.elements.seen?.value].join(" ");
  };
  const before = new Map(buttons().map((button) => [button, place(button)]));
  change();
  for (const button of buttons().filter((button) => before.get(button) !== place(button))) {
    button.ariaDisabled = "true";
    clearTimeout(timers.get(button));
    timers.set(button, setTimeout(() => (button.ariaDisabled = null), settleTime));
  }
}
