// The console's page. grantd renders every view; this shows the one that the address names, and sends forms back.

import "./keys.js";
import { Part, watch } from "./live.js";
import { call, content, finishSignIn, note, onSessionChange, signInAt, signOut, signedIn, viewPath } from "./server.js";

const [offline, outcome, confirmation] = ["offline", "outcome", "confirm"].map((id) => document.getElementById(id));
const nav = new Part(document.getElementById("nav"), shown);
const view = new Part(document.getElementById("view"), (first) => {
  if (first) {
    scrollTo(0, 0);
    view.element.focus({ preventScroll: true });
    for (const output of view.element.querySelectorAll(".follow")) output.scrollTop = output.scrollHeight;
  }
  shown();
});
let wasSignedIn = false;

function shown() {
  if (wasSignedIn && !signedIn()) return start();
  const waiting = nav.element.querySelector("#waiting")?.textContent;
  document.title = `${waiting ? `(${waiting}) ` : ""}${view.element.querySelector("h1")?.textContent ?? ""} · grantfs`;
  for (const tab of nav.element.querySelectorAll("a")) tab.ariaCurrent = (location.hash || "#/inbox").startsWith(tab.hash) ? "page" : null;
}

function tell(message) {
  outcome.replaceChildren(...(message?.childNodes ?? []));
  if (outcome.querySelector("form")) outcome.focus();
}

function route() {
  return view.show(signedIn() ? viewPath(location.hash.slice(2)) : "sign-in");
}

function listen() {
  watch(
    (topics) => [nav, view].forEach((part) => part.notify(topics)),
    (connected) => (signedIn() ? (offline.hidden = connected) : start()),
  );
}

async function start() {
  tell(await finishSignIn().catch(() => note("grantd cannot be reached. Run grantfs console for a new link.")));
  wasSignedIn = signedIn();
  offline.hidden = true;
  nav.show(wasSignedIn ? "views/nav" : null);
  route();
  listen();
}

// confirmed is what to do if the person agrees to the open dialog.
let confirmed = null;

function askFirst(button, act) {
  if (!button.dataset.confirm) return act();
  confirmation.querySelector("p").textContent = button.dataset.confirm;
  confirmation.querySelector("[value=yes]").textContent = button.textContent;
  confirmed = act;
  confirmation.showModal();
}

function decide(form, button) {
  if (outcome.ariaBusy || button.ariaDisabled) return;
  // What is sent is what was shown at the click, whatever arrives while the person confirms.
  const [action, fields] = [button.getAttribute("formaction"), new FormData(form, button)];
  askFirst(button, () => send(form, action, fields));
}

async function send(form, action, fields) {
  outcome.ariaBusy = "true";
  tell(null);
  try {
    tell(await content(await call(action, fields)));
    if (!outcome.querySelector(".bad")) form.reset();
  } catch {
    tell(note("grantd's answer did not arrive. See whether the decision took effect before you repeat it."));
  }
  outcome.ariaBusy = null;
  nav.refresh();
  view.refresh();
}

addEventListener("submit", (event) => {
  event.preventDefault();
  const { target: form, submitter: button } = event;
  if (button?.hasAttribute("formaction")) return decide(form, button);
  if (!form.dataset.view) return;
  location.hash = `/${form.dataset.view}?${new URLSearchParams([...new FormData(form)].filter(([, value]) => value !== ""))}`;
});

addEventListener("click", async ({ target }) => {
  if (target.matches("#confirm button")) confirmation.close();
  if (target.matches("#confirm [value=yes]")) confirmed();
  if (target.matches("[data-dismiss]")) tell(null);
  if (target.matches("[data-issuer]")) tell(await signInAt(target.dataset.issuer).catch(() => note("grantd cannot be reached.")));
  if (target.matches("#sign-out")) signOut().finally(start);
  if (target.matches("[data-tick]")) {
    for (const box of document.querySelectorAll(`#view input[type=checkbox][name=${target.dataset.tick}]`)) {
      if (box.form === target.form) box.checked = target.checked;
    }
  }
});

addEventListener("keydown", (event) => event.key === "Escape" && !confirmation.open && tell(null));
addEventListener("hashchange", () => {
  if (location.hash.startsWith("#link=")) return start();
  tell(null);
  route();
});
document.addEventListener("visibilitychange", listen);
onSessionChange(start);
start();
