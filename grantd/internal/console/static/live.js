// Keeps parts of the page up to date from grantd's watch.

import { guardButtons, morph } from "./morph.js";
import { call, content, signedIn } from "./server.js";

// These are in milliseconds.
const leastPause = 150;
const retryPause = 1000;
const longestSilence = 10000;

const sleep = (time) => new Promise((resolve) => setTimeout(resolve, time));

// A Part is an element that shows one view. The view's first element may have data-topics, the words of the updates after
// which to fetch it again, and data-every, a time after which to do so in any case.
export class Part {
  #path = null;
  #visit = new AbortController();
  #fetching = false;
  #stale = false;
  #timer = 0;

  // shown is called after each fetch, with whether it was the first of that view.
  constructor(element, shown) {
    this.element = element;
    this.shown = shown;
  }

  // show changes to another view, or for null to none.
  show(path) {
    this.#visit.abort();
    this.#visit = new AbortController();
    this.#path = path;
    this.#fetching = false;
    this.element.ariaBusy = path === null ? null : "true";
    if (path === null) this.element.replaceChildren();
    return this.refresh(true);
  }

  notify(topics) {
    const own = this.element.firstElementChild?.dataset.topics?.split(" ") ?? [];
    // A view that is still loading has yet to name its topics.
    if (this.element.ariaBusy || topics.includes("ready") || topics.some((topic) => own.includes(topic))) this.refresh();
  }

  async refresh(first = false) {
    this.#stale = true;
    if (this.#fetching || this.#path === null) return;
    const { signal } = this.#visit;
    clearTimeout(this.#timer);
    this.#fetching = true;
    while (this.#stale) {
      this.#stale = false;
      const began = performance.now();
      const fetched = await this.#fetch(first, signal);
      first &&= !fetched;
      // A slow view is fetched less often, so that it leaves grantd time for others.
      await sleep(fetched ? Math.max(leastPause, (performance.now() - began) / 2) : retryPause);
      if (signal.aborted) return;
      this.#stale ||= !fetched;
    }
    this.#fetching = false;
    const every = this.element.firstElementChild?.dataset.every;
    if (every) this.#timer = setTimeout(() => document.hidden || this.refresh(), every);
  }

  async #fetch(first, signal) {
    let fresh;
    try {
      fresh = await content(await call(this.#path, undefined, signal));
    } catch {
      return false;
    }
    if (signal.aborted) return false;
    if (first) this.element.replaceChildren(...fresh.childNodes);
    else guardButtons(() => morph(this.element, fresh));
    this.element.ariaBusy = null;
    this.shown(first);
    return true;
  }
}

let watching = new AbortController();

// watch passes each update's topics to notify, until it is called again. A hidden tab does not watch, because a browser
// makes few connections to one host.
export async function watch(notify, connected) {
  watching.abort();
  watching = new AbortController();
  const { signal } = watching;
  while (!signal.aborted && signedIn() && !document.hidden) {
    await follow(signal, (topics) => {
      connected(true);
      if (topics.length > 0) notify(topics);
    }).catch(() => {}); // any failure is the end of the stream
    if (signal.aborted) return;
    connected(false);
    await sleep(retryPause);
  }
}

async function follow(signal, each) {
  const silence = new AbortController();
  const wait = () => setTimeout(() => silence.abort(), longestSilence);
  let timer = wait();
  const reply = await call("watch", undefined, AbortSignal.any([signal, silence.signal]));
  if (!reply.ok) return;
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    clearTimeout(timer);
    timer = wait();
    const lines = (rest + read.value).split("\n");
    rest = lines.pop();
    each(lines.join(" ").split(" ").filter(Boolean));
  }
}
