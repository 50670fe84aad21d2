// Requests and small builders. Whatever comes from the server is set as text, never as markup.
"use strict";
const PATIENCE = 10_000, PATIENCE_FOR_CHANGES = 120_000, TOAST = 9_000;  // milliseconds
const NOTHING = "nothing";  // the label of a subject that fits no other
const token = new URLSearchParams(location.search).get("token");
const $ = (selector, within = document) => within.querySelector(selector);
const percent = share => `${Math.round(100 * share)}%`;
const sentence = text => text[0].toUpperCase() + text.slice(1) + (/[.?]$/.test(text) ? "" : ".");
let feeds = [];  // as the server last gave them

async function request(path, options = {}, patience = PATIENCE) {
  const headers = { Authorization: `token ${token}` };
  const answer = await fetch(path, { ...options, headers, signal: AbortSignal.timeout(patience) });
  if (answer.ok) return answer;
  const { error } = await answer.json().catch(() => ({ error: "open the address that pgc printed" }));
  throw Object.assign(new Error(error), { status: answer.status });
}

const get = async (path, query) => (await request(`${path}?${new URLSearchParams(query)}`)).json();
const post = async (path, body) =>
  (await request(path, { method: "POST", body: JSON.stringify(body) }, PATIENCE_FOR_CHANGES)).json();

// With no status, the change may have been made and only its answer lost.
const explained = error => error.status
  ? `Not done: ${error.message}${/[.?]$/.test(error.message) ? "" : "."}`
  : "pgc did not answer. Check whether the change was made, and try again.";

function element(tag, className = "", ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function button(text, onclick, className = "") {
  return Object.assign(element("button", className, text), { type: "button", onclick });
}

const cloned = id => $(id).content.firstElementChild.cloneNode(true);

// Keep one child for each key, and leave those that stay in place, so that the focus stays too.
function reconcile(parent, items, keyOf, make, update = () => {}) {
  const keys = new Set(items.map(keyOf)), kept = new Map();
  for (const child of [...parent.children])
    keys.has(child.key) ? kept.set(child.key, child) : child.remove();
  items.forEach((item, index) => {
    const key = keyOf(item), child = kept.get(key) ?? Object.assign(make(item), { key });
    if (parent.children[index] !== child) parent.insertBefore(child, parent.children[index] ?? null);
    update(child, item);
  });
}

function place(box, shares) {
  ["left", "top", "width", "height"].forEach((side, index) => box.style[side] = `${100 * shares[index]}%`);
}

function duration(seconds) {
  for (const [unit, name] of [[86400, "days"], [3600, "h"], [60, "min"]])
    if (seconds >= 2 * unit) return `${Math.round(seconds / unit)} ${name}`;
  return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
}

function moment(seconds) {
  const date = new Date(1000 * seconds), isToday = date.toDateString() === new Date().toDateString();
  return date.toLocaleString([], { timeStyle: "medium", ...!isToday && { dateStyle: "medium" } });
}

const titleOf = feed => [feed.camera ?? feed.input, feed.zone].filter(Boolean).join(" / ");
const titleOfKey = key => titleOf(feeds.find(feed => feed.key === key) ?? { camera: key });

// A tag's own request would come without the token.
async function mediaUrl(kind, id) {
  return URL.createObjectURL(await (await request(`${kind}?id=${id}`)).blob());
}

function viewOf(caption) {
  const image = Object.assign(new Image(), { alt: `${titleOfKey(caption.feed)} at ${moment(caption.time)}` });
  const crop = element("div", "crop"), view = element("div", "view", image, crop);
  view.style.setProperty("--aspect", caption.aspect);
  place(crop, caption.box ?? caption.crop);
  crop.classList.toggle("subject", Boolean(caption.box));
  image.onload = () => URL.revokeObjectURL(image.src);
  mediaUrl("picture", caption.id).then(url => image.src = url, () => {});
  return view;
}

async function load(audio, caption) {
  const url = await mediaUrl("sound", caption.id);
  URL.revokeObjectURL(audio.src);
  audio.src = url;
  return audio;
}

function toast(text, ...actions) {
  const shown = $("#toast");
  shown.replaceChildren(text, ...actions);
  clearTimeout(toast.timer);
  const fade = () => shown.matches(":focus-within, :hover") ? toast.timer = setTimeout(fade, TOAST) : shown.replaceChildren();
  toast.timer = setTimeout(fade, TOAST);
}

const orToast = action => (...given) => action(...given).catch(error => toast(explained(error)));
