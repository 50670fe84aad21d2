// The tabs, and the lists of events, unsure frames and examples.
const PAGE = 24, MOST = 2000, RECENT = 6;
const speaker = new Audio();
let tab = "cameras", count = PAGE, listedFor = null, asking = 0;

function item(caption, title, lines, tags, actions) {
  const still = element("div", "still", caption?.crop ? viewOf(caption) : caption ? "Sound only" : "No picture kept");
  if (caption?.has_sound) actions.unshift(button("Listen", orToast(async () => (await load(speaker, caption)).play())));
  const words = element("div", "words", element("strong", "", title), ...lines.map(x => element("p", "quiet", x)), tags);
  return element("article", "card item", still, words, element("div", "actions", ...actions));
}

const teaching = (text, { id }) => button(text, orToast(() => openTeaching(post("hold", { id }))), "change");

const EVENTS = {
  path: "events", title: "Events", hint: "Correct a wrong one, or confirm a right one, and the camera learns from it.",
  empty: "No events yet.",
  key: event => `event ${event.number}`,
  make: event => item(event.caption, event.label, [titleOfKey(event.caption.feed), ""], element("div", "tags"),
    [teaching("Teach", event.caption)]),
  update(card, event) {
    const lasted = event.seconds === null ? [] : [duration(event.seconds)];
    $(".words p + p", card).textContent = [moment(event.caption.time), ...lasted, percent(event.score)].join(" · ");
    const taught = event.taught === event.label ? "Confirmed" : `Corrected: ${event.taught}`;
    $(".tags", card).replaceChildren(
      ...event.is_open ? [element("span", "tag event", "Now"), " "] : [],
      ...event.taught ? [element("span", "tag", taught)] : []);
  },
};

const LISTS = {
  cameras: { ...EVENTS, title: "Recent events", hint: "" },
  events: EVENTS,
  doubts: {
    path: "doubts", title: "Least sure", hint: "Labelling these teaches the model the most.",
    empty: "The model has been sure of every frame so far.",
    key: ({ caption }) => `doubt ${caption.id}`,
    make: ({ caption }) => item(caption, "", [`${titleOfKey(caption.feed)} · ${moment(caption.time)}`], "",
      [teaching("Teach", caption)]),
    update(card, { caption }) {
      card.classList.add("doubt");
      $("strong", card).textContent = caption.answers.slice(0, 2).map(([x, y]) => `${x} ${percent(y)}`).join(" or ");
    },
  },
};

function options(select, all, pairs) {
  reconcile(select, [["", all], ...pairs], ([value]) => value, ([value, text]) => new Option(text, value));
  select.hidden = pairs.length < 2 && !select.value;
}

// `revision` changes with the events and examples. Unsure frames are left still while one reads them.
async function refreshList(revision) {
  if (revision === listedFor) return;
  const list = LISTS[tab], number = ++asking, isBrief = tab === "cameras";
  const filters = isBrief ? {} : { feed: $("#feed-filter").value, label: $("#label-filter").value };
  listedFor = revision;
  const found = await get(list.path, { ...filters, count: isBrief ? RECENT : count }).catch(() => { listedFor = null; });
  if (!found || number !== asking) return;
  options($("#feed-filter"), "All cameras", feeds.map(feed => [feed.key, titleOf(feed)]));
  options($("#label-filter"), "All labels", (found.labels ?? []).map(label => [label, label]));
  const focused = document.activeElement, index = [...$("#list").children].indexOf(focused.closest(".item"));
  reconcile($("#list"), found.items, list.key, list.make, list.update);
  if (index >= 0 && focused !== document.activeElement) {  // so that a keyboard goes on from there
    const next = $("#list").children[Math.min(index, found.items.length - 1)];
    (focused.isConnected ? focused : next && $("button:last-child", next))?.focus();
  }
  Object.assign($("#list-empty"), { hidden: found.items.length > 0, textContent: list.empty });
  $("#more").hidden = isBrief || !found.more || count >= MOST;
}

function openTab() {
  tab = Object.hasOwn(LISTS, location.hash.slice(1)) ? location.hash.slice(1) : "cameras";
  for (const link of document.querySelectorAll("nav a"))
    link.hash === `#${tab}` ? link.setAttribute("aria-current", "page") : link.removeAttribute("aria-current");
  $("#cameras-tab").hidden = !($("#filters").hidden = tab === "cameras");
  $("#list-title").textContent = LISTS[tab].title;
  $("#list-hint").textContent = LISTS[tab].hint;
  $("#list").replaceChildren();
  $("#list-empty").hidden = $("#more").hidden = true;
  $("#label-filter").value = "";
  [count, listedFor] = [PAGE, null];
  asking++;
}

addEventListener("hashchange", openTab);
$("#filters").onchange = () => listedFor = null;
$("#more").onclick = () => [count, listedFor] = [Math.min(count + PAGE, MOST), null];
addEventListener("DOMContentLoaded", openTab);
