// Calls to grantd, and the session that goes with them.

// Unlike a cookie, storage belongs to one port of the host, and a browser never sends it by itself.
const sessionKey = "grantfs-session";
const attemptKey = "grantfs-sign-in";
const base = new URL(".", import.meta.url);

// The only markup that the page takes is grantd's own, whose templates have escaped all text.
const markup = globalThis.trustedTypes?.createPolicy("console", { createHTML: (html) => html });

export const signedIn = () => localStorage.getItem(sessionKey) !== null;

// onSessionChange calls back when another tab signs in or out.
export function onSessionChange(callback) {
  addEventListener("storage", (event) => event.key === sessionKey && callback());
}

// call fetches a path below the console, or posts a form to it. It forgets a session that grantd no longer knows.
export async function call(path, form, signal) {
  const session = localStorage.getItem(sessionKey);
  const reply = await fetch(new URL(path, base), {
    method: form ? "POST" : "GET",
    body: form && new URLSearchParams(form),
    headers: session ? { Authorization: `Bearer ${session}` } : {},
    credentials: "omit",
    redirect: "error",
    signal,
  });
  if (reply.status === 401 && localStorage.getItem(sessionKey) === session) localStorage.removeItem(sessionKey);
  return reply;
}

// viewPath returns where the view with that address is fetched. No address leads outside the views.
export function viewPath(address) {
  const views = new URL("views/", base);
  const url = new URL("./" + address, views);
  return url.href.startsWith(views.href) && url.pathname !== views.pathname ? url.href : "views/inbox";
}

// note returns an element whose one child is a message.
export function note(text) {
  const holder = document.createElement("div");
  holder.append(Object.assign(document.createElement("p"), { className: "note bad", textContent: text }));
  return holder;
}

// content returns an element whose children are a reply.
export async function content(reply) {
  const text = await reply.text();
  if (!reply.headers.get("Content-Type")?.startsWith("text/html")) return note(text);
  return new DOMParser().parseFromString(markup?.createHTML(text) ?? text, "text/html").body;
}

// finishSignIn begins a session if the address is a link, or an issuer's answer. It returns what went wrong, if anything.
export async function finishSignIn() {
  const link = new URLSearchParams(location.hash.slice(1)).get("link");
  const answer = new URLSearchParams(location.search);
  if (link) {
    history.replaceState(null, "", base.pathname);
    return beginSession(await call("sign-in/link", { link }));
  }
  if (!answer.has("state")) return null;
  const attempt = JSON.parse(sessionStorage.getItem(attemptKey));
  sessionStorage.removeItem(attemptKey);
  history.replaceState(null, "", base.pathname + (attempt?.hash ?? ""));
  if (attempt?.state !== answer.get("state") || (answer.has("iss") && answer.get("iss") !== attempt.issuer)) {
    return note("This tab did not begin that sign-in. Sign in again.");
  }
  if (answer.has("error")) return note(`The issuer refused the sign-in: ${answer.get("error")}`);
  return beginSession(await call("sign-in/finish", { issuer: attempt.issuer, verifier: attempt.verifier, code: answer.get("code") }));
}

async function beginSession(reply) {
  if (!reply.ok) return content(reply);
  localStorage.setItem(sessionKey, (await reply.json()).session);
  return null;
}

// signInAt leaves for an issuer. It returns what went wrong, if anything.
export async function signInAt(issuer) {
  const reply = await call("sign-in/begin", { issuer });
  if (!reply.ok) return content(reply);
  const attempt = await reply.json();
  sessionStorage.setItem(attemptKey, JSON.stringify({ ...attempt, hash: location.hash }));
  location.assign(attempt.url);
  return null;
}

export async function signOut() {
  try {
    await call("sign-out", {});
  } finally {
    localStorage.removeItem(sessionKey);
  }
}
