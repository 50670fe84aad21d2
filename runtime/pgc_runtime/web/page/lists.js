// The tabs, and their lists. A list never moves: a card keeps its place and size, even when what it
// showed has gone, and new ones wait behind a button.
const PAGE = 24, RECENT = 6;
const PAUSE = 700, QUIET_PAUSE = 5000;  // milliseconds between checks of a list, with and without news
const speaker = new Audio();

function item(caption, title, lines, tags, actions) {
  const still = caption?.crop ? button(viewOf(caption, { isSmall: true }), () => enlarge(caption, still.parentNode), "still")
    : element("div", "still", caption?.has_sound ? "Sound only" : "No picture kept");
  if (caption?.crop) still.ariaLabel = "Enlarge the picture";
  if (caption?.has_sound) actions.unshift(button("Listen", orToast(async () => (await load(speaker, caption)).play())));
  const words = element("div", "words", element("strong", "", title), ...lines.map(x => element("p", "quiet", x)),
    element("div", "tags", tags));
  return element("article", "card item", still, words, element("div", "actions", ...actions));
}

const teaching = ({ id }, title) => button("Teach", orToast(() => openTeaching(post("hold", { id }), title)), "change");
const tag = (text, kind = "") => Object.assign(element("span", `tag ${kind}`, text), { title: text });

// A list has a `path` that gives its items, a `key` for each, and `make` for its card. It may have:
//   update(card, item), for what changes;
//   next(cards), the query for the items that follow these;
//   check(query, cards, onScreen), which brings cards up to date, and returns the number of new items.
const EVENTS = {
  path: "events", title: "Events", hint: "Correct a wrong one, or confirm a right one, and the camera learns from it.",
  empty: "No events yet.", filters: ["feed", "label", "date", "time"],
  key: event => `${event.number} ${event.caption.id}`,
  make: ({ caption, label }) => item(caption, label, [titleOfKey(caption.feed), moment(caption.time), ""], "",
    feeds.find(x => x.key === caption.feed)?.teachable === false ? [] : [teaching(caption, `Event: ${label}`)]),
  update(card, { caption, label, score, seconds, is_open, taught, has_clip }) {
    // A clip comes some seconds after its event. Its button lies on the picture, so nothing moves.
    if (!has_clip) $(".play", card)?.remove();
    else if (!$(".play", card))
      card.append(Object.assign(button("▶\ufe0e", orToast(() => play(caption, card)), "play"), { ariaLabel: "Play the clip" }));
    const hasEnd = seconds !== null, end = hasEnd ? `to ${clock(caption.time + seconds)}` : is_open ? "" : "End not recorded";
    Object.assign($(".words p:last-of-type", card), { textContent: end, className: "quiet end" });
    $(".tags", card).replaceChildren(element("span", "quiet score", percent(score)),
      ...hasEnd ? [element("span", "quiet", duration(seconds))] : [], ...is_open ? [tag("Now", "event now")] : [],
      ...taught ? [tag(taught === label ? "Confirmed" : `Corrected: ${taught}`)] : []);
  },
  next: cards => ({ last: cards.at(-1).item.number - 1, until: "" }),
  async check(query, cards, onScreen) {
    const [first, last] = [onScreen.at(-1), onScreen[0]].map(card => card?.item.number ?? 0), known = cards[0].item.caption.id;
    const found = await get("events", { ...query, until: "", first, last, count: onScreen.length || 1, known });
    showTrouble(found.trouble);
    settle(EVENTS, onScreen, found.items);
    return found.newer;
  },
};

const LISTS = {
  cameras: { ...EVENTS, title: "Recent events", hint: "", filters: [], count: RECENT },
  events: EVENTS,
  doubts: {
    path: "doubts", title: "Least sure", hint: "Labelling these teaches the model the most.",
    empty: "No unsure frames are waiting.", filters: ["feed"], count: 100_000,
    key: ({ caption }) => caption.id,
    make({ caption }) {
      const answers = caption.answers.slice(0, 2).map(([x, y]) => `${x} (${percent(y)})`).join(" or ");
      return item(caption, answers, [titleOfKey(caption.feed), moment(caption.time)], "", [teaching(caption)]);
    },
    async check(query, cards, onScreen) {
      const { ids, taught } = await get("doubts", { ...query, shown: onScreen.map(card => card.key) });
      for (const card of onScreen) {
        card.classList.toggle("done", Boolean(taught[card.key]));
        $(".tags", card).replaceChildren(...taught[card.key] ? [tag(`Taught: ${taught[card.key]}`)] : []);
      }
      const known = new Set(cards.map(card => card.key));
      return ids.filter(id => !known.has(id)).length;
    },
  },
};

// For a list with no `check`, whose new items come first.
async function checkWhole(query, cards) {
  const list = LISTS[tab], found = await get(list.path, { ...query, count: cards.length + PAGE });
  const keys = found.items.map(list.key), known = new Set(cards.map(card => card.key));
  const reached = found.more ? cards.findLastIndex(card => keys.includes(card.key)) + 1 : cards.length;
  settle(list, cards.slice(0, reached), found.items);
  const end = $("#more").hidden ? keys.length : keys.findLastIndex(key => known.has(key));
  return keys.slice(0, Math.max(end, 0)).filter(key => !known.has(key)).length;
}

function settle(list, cards, items) {
  const present = new Map(items.map(x => [list.key(x), x]));
  for (const card of cards) {
    const found = present.get(card.key);
    card.classList.toggle("gone", !found);
    for (const control of card.querySelectorAll("button")) control.ariaDisabled = !found;
    if (found) list.update?.(card, found);
  }
}

let tab = "cameras";
let listing;  // what the list on the screen was asked with, and how far it has got

const cardsOf = () => [...$("#list").children];
const isInView = part => (box => box.bottom > 0 && box.top < innerHeight)(part.getBoundingClientRect());
const isNear = part => part.getBoundingClientRect().top < 1.5 * innerHeight || part.contains(document.activeElement);
const filtersOf = list => list.filters ?? ["feed", "label"];

// A day or a minute is taken whole, and a time with no date is today's.
function until({ date, time }) {
  if (!date && !time) return "";
  const end = date ? new Date(`${date}T12:00`) : new Date(), [hour, minute] = (time || "23:59").split(":");
  return end.setHours(hour, minute, 60, 0) / 1000 || "";
}

function options(select, all, pairs, chosen = "") {
  const listed = new Map([["", all], ...pairs]);
  if (!listed.has(chosen)) listed.set(chosen, chosen);
  reconcile(select, [...listed], String, ([value, text]) => new Option(text, value));
  if (select.value !== chosen) select.value = chosen;
}

function showTrouble(trouble) {
  Object.assign($("#list-trouble"), { hidden: !trouble, textContent: trouble ? sentence(trouble) : "" });
}

function showFresh(count) {
  const words = count > 999 ? "999+" : count;
  $("#fresh").textContent = count ? `Show ${words} ${listing.query.until ? "later" : "new"}` : "Up to date";
  $("#fresh").ariaDisabled = !count;
}

// Fill the list from its start, or else add to its end. Only the answer to the last asking counts.
async function fill(isAdding = false) {
  const list = LISTS[tab], own = listing, turn = ++own.turn, cards = isAdding ? cardsOf() : [];
  const range = !isAdding ? { count: list.count ?? PAGE } : list.next?.(cards) ?? { count: cards.length + own.fresh + PAGE };
  const found = await get(list.path, { ...own.query, ...range });
  if (own !== listing || turn !== own.turn) return;
  const known = new Set(cards.map(card => card.key));
  const added = found.items.slice(found.items.findLastIndex(x => known.has(list.key(x))) + 1).map(x => {
    const card = Object.assign(list.make(x), { key: list.key(x), item: x });
    list.update?.(card, x);
    return card;
  });
  const hadFocus = $("#more") === document.activeElement;
  if (!isAdding) {
    $("#list").replaceChildren();
    options($("#filters").label, "All labels", (found.labels ?? []).map(x => [x, x]), own.filters.label);
    showFresh(own.fresh = 0);
    showTrouble(found.trouble);
  }
  if (isAdding) noteChange();
  $("#list").append(...added);
  if (hadFocus && added.length) $("button", added[0])?.focus({ preventScroll: true });
  const isFiltered = Object.values(own.filters).some(Boolean);
  Object.assign($("#list-empty"), {
    hidden: cardsOf().length > 0, textContent: isFiltered ? "Nothing matches these filters." : list.empty });
  $("#more").hidden = tab === "cameras" || !found.more;
}

// It is called with each answer about the cameras. `now.revision` changes with the events and examples.
async function refreshList(now) {
  const own = listing, list = LISTS[tab], cards = cardsOf(), onScreen = cards.filter(isInView);
  // On its own tab, the badge counts the cards that are left to label.
  const doubts = tab === "doubts" && cards.length ? cards.filter(x => !x.matches(".done")).length : now.doubts;
  Object.assign($("#doubt-count"), { hidden: !doubts, textContent: doubts });
  options($("#filters").feed, "All cameras", feeds.map(feed => [feed.key, titleOf(feed)]), own.filters.feed);

  const state = `${now.revision} ${now.doubts} ${onScreen[0]?.key} ${onScreen.length}`;
  if (own.isBusy || performance.now() - own.checked < (state === own.state ? QUIET_PAUSE : PAUSE)) return;
  Object.assign(own, { isBusy: true, state });
  try {
    const turn = own.turn;
    if (!cards.length) await fill();
    else {
      const fresh = await (list.check ?? checkWhole)(own.query, cards, onScreen);
      if (own === listing && turn === own.turn) showFresh(own.fresh = fresh);
      if (own === listing && fresh && tab === "cameras" && !isNear($("#list-tab"))) await fill();
    }
  } catch (error) {
    own.state = null;
    if (own === listing && !cards.length) $("#list-empty").textContent =
      error.status === 404 ? "That camera or zone is gone. Choose another." : "The list has not come. Trying again…";
  } finally {
    Object.assign(own, { isBusy: false, checked: performance.now() });
  }
}

// The address has the tab and its filters, as in #events?label=dog, so that a reload keeps them.
function openTab() {
  const [, name, asked] = location.hash.match(/^#?([^?]*)\??(.*)/), given = new URLSearchParams(asked);
  const list = LISTS[tab = Object.hasOwn(LISTS, name) ? name : "cameras"];
  const filters = Object.fromEntries(filtersOf(list).map(x => [x, given.get(x) ?? ""]));
  const query = { feed: filters.feed, label: filters.label, until: until(filters) };
  listing = { filters, query, turn: 0, fresh: 0, checked: -Infinity };

  for (const link of document.querySelectorAll("nav a")) {
    link.hash = hashOf(link.dataset.tab, link.dataset.tab === "cameras" ? {} : { feed: filters.feed });
    link.ariaCurrent = link.dataset.tab === tab ? "page" : null;
  }
  for (const field of $("#filters").querySelectorAll("[name]")) {
    field.closest("label").hidden = !(field.name in filters);
    if (field.value !== filters[field.name]) field.value = filters[field.name] ?? "";
  }
  Object.assign($("#clear"), { hidden: !("date" in filters), ariaDisabled: !Object.values(filters).some(Boolean) });
  $("#cameras-tab").hidden = !($("#filters").hidden = tab === "cameras");
  $("#list-title").textContent = list.title;
  $("#list-hint").textContent = list.hint;
  $("#list").replaceChildren();
  Object.assign($("#list-empty"), { hidden: false, textContent: "Loading…" });
  $("#more").hidden = true;
  showFresh(0);
}

const hashOf = (name, filters) => `#${name}?${queryOf(filters)}`.replace(/\?$/, "");

function filterBy(filters) {
  history.replaceState(history.state, "", hashOf(tab, filters));
  openTab();
}

addEventListener("DOMContentLoaded", openTab);
addEventListener("hashchange", () => { openTab(); scrollTo(0, 0); });
$("#filters").onchange = ({ target }) => filterBy({ ...listing.filters, [target.name]: target.value });
$("#filters").onsubmit = event => event.preventDefault();
$("#clear").onclick = () => filterBy({});
$("#more").onclick = orToast(() => fill(true));
$("#fresh").onclick = orToast(async () => listing.query.until ? filterBy({ ...listing.filters, date: "", time: "" }) : fill());
