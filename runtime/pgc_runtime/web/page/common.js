// Requests and small builders. Whatever comes from the server is set as text, never as markup.
"use strict";
const PATIENCE = 10_000, PATIENCE_FOR_MEDIA = 60_000, PATIENCE_FOR_CHANGES = 120_000;  // milliseconds
const TOAST = 9_000, RETRY = 2_000, DOUBLE_TAP = 500;
const FINGER = 40;  // pixels
const PICTURES_AT_ONCE = 2, MOST_ZOOM = 4;
const NOTHING = "nothing";  // the label of a subject that fits no other
const token = location.search.match(/[?&]token=(.*)/)?.[1];  // as it is spelt there, which the server reads
const $ = (selector, within = document) => within.querySelector(selector);
const percent = share => `${Math.round(100 * share)}%`;
const sentence = text => text[0].toUpperCase() + text.slice(1) + (/[.?]$/.test(text) ? "" : ".");
let feeds = [];  // as the server last gave them

async function request(path, options = {}, patience = PATIENCE) {
  const headers = { Authorization: `token ${token}` };
  const answer = await fetch(`api/v1/${path}`, { ...options, headers, signal: AbortSignal.timeout(patience) });
  if (answer.ok) return answer;
  const { error } = await answer.json();  // or else a proxy has answered in place of pgc
  throw Object.assign(new Error(error), { status: answer.status });
}

const queryOf = values => new URLSearchParams(Object.entries(values).filter(([, x]) => x !== "" && x !== undefined));
const get = async (path, query = {}) => (await request(`${path}?${queryOf(query)}`)).json();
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

// In its two largest units, as in "2 min 29 s".
function duration(seconds) {
  if (seconds < 9.95) return `${seconds.toFixed(1)} s`;
  const whole = Math.round(seconds);
  const parts = [[whole / 86400, "d"], [whole / 3600 % 24, "h"], [whole / 60 % 60, "min"], [whole % 60, "s"]];
  const largest = parts.findIndex(([count]) => count >= 1);
  return parts.slice(largest, largest + 2).filter(([count]) => count >= 1)
    .map(([count, unit]) => `${Math.floor(count)} ${unit}`).join(" ");
}

const clock = seconds => new Date(1000 * seconds).toLocaleTimeString();
// With its date, as a page may stay open overnight.
const moment = seconds => new Date(1000 * seconds).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });

const titleOf = feed => [feed.camera ?? feed.input, feed.zone].filter(Boolean).join(" / ");
const titleOfKey = key => titleOf(feeds.find(feed => feed.key === key) ?? { camera: key });

// A tag's own request would come without the token.
async function mediaUrl(kind, id, small) {
  const answer = await request(`${kind}?${queryOf({ id, small })}`, {}, PATIENCE_FOR_MEDIA);
  return URL.createObjectURL(await answer.blob());
}

// Small pictures come a few at a time, and only near the screen, so a slow link has room for the rest.
const wanted = new Set();
let loading = 0;
const nearScreen = new IntersectionObserver(entries => {
  for (const { target, isIntersecting } of entries) isIntersecting ? wanted.add(target) : wanted.delete(target);
  loadWanted();
}, { rootMargin: "50% 0px" });

function loadWanted() {
  for (const view of wanted) {
    if (loading >= PICTURES_AT_ONCE) return;
    wanted.delete(view);
    nearScreen.unobserve(view);
    loading++;
    view.load().finally(() => { loading--; loadWanted(); });
  }
}

// A small zone is shown close up, with as much again of its surroundings. A subject keeps its whole scene.
function closeUp({ crop: [left, top, width, height], box }) {
  const side = box ? 1 : Math.min(Math.max(2 * width, 2 * height, 1 / MOST_ZOOM), 1);
  const start = middle => Math.min(Math.max(middle - side / 2, 0), 1 - side);
  return [start(left + width / 2), start(top + height / 2), side];
}

function viewOf(caption, { isSmall = false, isWhole = false } = {}) {
  const image = Object.assign(new Image(), { alt: `${titleOfKey(caption.feed)} at ${moment(caption.time)}` });
  const crop = element("div", "crop"), view = element("div", "view kept awaited", image, crop);
  view.style.setProperty("--aspect", caption.aspect);
  const [x, y, side] = isWhole ? [0, 0, 1] : closeUp(caption);
  const seen = ([left, top, width, height]) => [left - x, top - y, width, height].map(share => share / side);
  place(image, seen([0, 0, 1, 1]));
  place(crop, seen(caption.box ?? caption.crop));
  crop.classList.toggle("subject", Boolean(caption.box));
  image.onload = () => { URL.revokeObjectURL(image.src); view.classList.remove("awaited"); };
  const ask = () => isSmall ? nearScreen.observe(view) : view.load();
  view.load = () => mediaUrl("picture", caption.id, isSmall).then(url => image.src = url, error =>
    error.status === 404 ? view.classList.replace("awaited", "lost") : setTimeout(() => view.isConnected && ask(), RETRY));
  ask();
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
  if (shown.contains(document.activeElement)) toast.origin?.focus({ preventScroll: true });
  shown.replaceChildren(text, ...actions);
  noteChange();
  clearTimeout(toast.timer);
  const fade = () => shown.matches(matchMedia("(hover)").matches ? ":focus-within, :hover" : ":focus-within") ? toast.timer = setTimeout(fade, TOAST) : shown.replaceChildren();
  toast.timer = setTimeout(fade, TOAST);
}

$("#toast").onclick = ({ target, currentTarget }) => target === currentTarget && target.replaceChildren();  // it may cover a button
$("#toast").addEventListener("focusin", ({ relatedTarget }) => toast.origin = relatedTarget ?? $("nav [aria-current]"));

// The control that was clicked takes no other click until the action is over.
const orToast = action => async (...given) => {
  const control = window.event?.currentTarget?.closest?.("button");
  control?.setAttribute("aria-busy", "true");
  try {
    await action(...given);
  } catch (error) {
    toast(explained(error));
  } finally {
    control?.removeAttribute("aria-busy");
  }
};

// A second tap was meant for the control of the first, and not for whatever has just come in its place.
let lastTap = null;
const noteChange = () => lastTap && (lastTap.time = performance.now());
const controlOf = event => event.target.closest("label, button, a, summary") ?? event.target;

function isStray(event) {
  if (!event.detail || !lastTap || controlOf(event) === lastTap.control) return false;
  const { clientX: x, clientY: y } = event, { left, right, top, bottom } = lastTap.box;
  // By when the finger touched, since a busy page may hear of it much later.
  return event.timeStamp - lastTap.time < DOUBLE_TAP && Math.hypot(x - lastTap.x, y - lastTap.y) < FINGER
    && x > left && x < right && y > top && y < bottom;
}

addEventListener("keydown", event => event.repeat && event.key === "Enter" && event.preventDefault(), { capture: true });
addEventListener("mousedown", event => isStray(event) && event.preventDefault(), { capture: true });  // keeps the focus
addEventListener("click", event => {
  const control = controlOf(event), { clientX: x, clientY: y } = event;
  const isRepeated = event.detail > 1 && control === lastTap?.control && control.matches("button.change");
  if (isStray(event) || isRepeated || control.matches("[aria-disabled=true], button[aria-busy]")) {
    event.preventDefault();
    event.stopPropagation();
  } else if (event.detail) lastTap = { control, x, y, box: control.getBoundingClientRect(), time: performance.now() };
}, { capture: true });
