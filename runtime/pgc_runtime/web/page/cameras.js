// The live cameras. Each thing shows its age, and what is no longer live turns grey.
const POLL = 200;  // milliseconds
const LATE = 2;  // seconds
const VERDICTS = { untaught: "Show it its states", unchecked: "Few examples so far", weak: "Needs more examples", enough: "Taught enough" };
let asked = performance.now(), refused = false;
let late = LATE;  // and two round trips, as an answer is that old by the time that the next has come

// Only the pictures that are on the screen are asked for.
const onScreen = new IntersectionObserver(entries =>
  entries.forEach(entry => entry.target.isOnScreen = entry.isIntersecting));

function bars(section, pairs) {
  section.hidden = !pairs.length;
  section.lastElementChild.replaceChildren(...pairs.map(([name, share]) => {
    const row = element("div", "row", element("span", "", name), element("span", "", percent(share)));
    row.style.setProperty("--share", `${100 * share}%`);
    return row;
  }));
}

function makeRow() {
  const row = cloned("#feed-row");
  $(".correct", row).onclick = orToast(() => openTeaching(post("hold-live", { feed: row.feed.key })));
  $(".watch", row).onclick = orToast(() => openWatching(row.feed));
  $(".edit", row).onclick = () => openDrawing(row.closest(".camera").feeds[0], row.feed);
  $(".readiness", row).onclick = () => openStates(row.feed);
  return row;
}

function answerOf(feed) {
  const quiet = text => element("span", "quiet", text);
  if (feed.label === undefined) return [quiet(feed.watch === "ignore" ? "Ignored" : "No answer")];
  if (feed.subjects) {
    const labels = feed.subjects.map(x => x.label).sort(), count = label => labels.filter(x => x === label).length;
    const counted = [...new Set(labels)].map(x => count(x) > 1 ? `${x} × ${count(x)}` : x);
    return [counted.length ? element("span", "name", counted.join(", ")) : quiet("Nothing in view")];
  }
  if (!feed.has_a_choice) return [quiet("Not taught yet")];
  return [element("span", "name", feed.label), quiet(percent(feed.score))];
}

// An event outlasts its label by the hold, so it is named whenever that is not the answer.
function eventOf(feed) {
  const answered = feed.subjects?.map(x => x.label) ?? [feed.label];
  const others = [...new Set(feed.active)].filter(x => !answered.includes(x));
  return feed.active.length ? [element("span", "tag event", others.length ? `Event: ${others.join(", ")}` : "Event")] : [];
}

// Whatever no zone looks at is dimmed.
function dim(canvas, own) {
  const { width, height } = canvas, context = canvas.getContext("2d");
  context.fillRect(0, 0, width, height);
  for (const { crop } of own.filter(feed => feed.crop && feed.watch !== "ignore"))
    context.clearRect(...crop.map((share, index) => Math.round(share * (index % 2 ? height : width))));
}

function showRow(row, feed, isAlone) {
  row.feed = feed;
  Object.assign($("h3", row), { textContent: feed.zone ?? "Whole picture", hidden: isAlone && !feed.zone });
  $(".answer", row).replaceChildren(...answerOf(feed), ...eventOf(feed));
  // It only grows, so that the buttons below it stay where they are.
  const answer = $(".answer", row), height = answer.offsetHeight;
  answer.title = $(".name", answer)?.textContent ?? "";
  answer.style.minHeight = height && row.width === row.offsetWidth ? `${height}px` : "";
  row.width = row.offsetWidth;
  const readiness = $(".readiness", row), verdict = feed.readiness?.verdict;
  if (verdict !== "pending") {
    readiness.hidden = !verdict;
    if (readiness.dataset.verdict !== verdict) readiness.textContent = VERDICTS[readiness.dataset.verdict = verdict] ?? "";
  }
  $(".cropped", row).hidden = !feed.is_cropped;
  $(".correct", row).disabled = feed.label === undefined;
  $(".watch", row).hidden = feed.watch === "ignore";
  $(".correct", row).hidden = !feed.teachable;
  $(".correct", row).ariaLabel = `Teach ${titleOf(feed)}`;
  $(".edit", row).hidden = !feed.is_drawn;
  $(".calibrated h4", row).textContent = feed.scores ? "Scores" : "Calibrated";  // a multi-label model has only its own
  const shares = Object.entries(feed.reliability ?? {});
  bars($(".subjects", row), (feed.subjects ?? []).map(x => [`${x.label} #${x.id}`, x.score]));
  bars($(".calibrated", row), (!feed.subjects && feed.calibrated || []).filter(([x]) => !feed.among.length || feed.among.includes(x)));
  bars($(".frozen", row), !feed.subjects && !feed.scores && feed.frozen || []);
  bars($(".reliability", row), shares.length > 1 ? shares : []);
  $(".source", row).textContent = [feed.input, ...feed.state && (feed.watch === "scene" || !feed.zone) ? [feed.state] : [],
    ...feed.group ? [`group “${feed.group}”`] : [], ...feed.label === undefined ? [] : [
    ...feed.crop ? [`${feed.dropped_frames} frames passed over`] : [],
    ...feed.has_sound ? [`${feed.lost_samples} samples lost`] : []]].join(" · ");
}

function makeCard() {
  const card = cloned("#camera-card");
  $(".add-zone", card).onclick = () => openDrawing(card.feeds[0]);
  onScreen.observe(card);
  return card;
}

function showCard(card, own) {
  const [lead] = card.feeds = own.sort((a, b) => (a.watch === "ignore") - (b.watch === "ignore"));
  $("h2", card).textContent = lead.camera ?? lead.input;
  for (const [name, isThere] of [["picture", lead.crop], ["spectrogram", lead.has_sound]]) {
    const part = $(`.${name}`, card);
    part.hidden = !isThere;
    if (!lead[name]) continue;
    $("img", part).src = lead[name];
    part.taken = asked - 1000 * (lead.health.result_age + lead[name === "picture" ? "picture_age" : "sound_age"]);
    card.shown = lead.utc;
  }
  $(".view", card).style.setProperty("--aspect", (card.aspect = lead.aspect ?? card.aspect) ?? 1);
  dim($("canvas", card), own);
  reconcile($(".boxes", card), own.filter(feed => feed.zone && feed.crop), feed => feed.key,
    () => element("div", "box", element("span"), element("span")),
    (box, feed) => {
      const hasStates = feed.watch === "scene" && feed.among.length > 0;
      place(box, feed.region);
      box.className = `box ${feed.watch === "ignore" ? "ignored" : feed.active.length ? "active" : ""}`;
      box.classList.toggle("stated", hasStates);
      box.style.setProperty("--state", feed.among.indexOf(feed.label));
      box.firstChild.textContent = feed.zone;
      box.lastChild.textContent = hasStates && feed.has_a_choice ? feed.label ?? "" : "";
      box.onclick = hasStates ? () => openStates(feed) : null;
    });
  // They move with the picture that they were found in. Zones share their camera's subjects.
  const found = new Map(own.flatMap(feed => [...feed.subjects ?? [], ...feed.unnamed ?? []]).map(x => [x.id, x]));
  if (lead.picture) reconcile($(".subject-boxes", card), [...found.values()], x => x.id, () => element("div", "", element("span")),
    (box, { label, score, box: shares }) => {
      place(box, shares);
      box.className = `subject ${label === NOTHING ? "unnamed" : shares[1] < 0.1 ? "high" : ""}`;
      box.firstChild.textContent = label === NOTHING ? "" : `${label} ${percent(score)}`;
    });
  reconcile($(".feeds", card), own, feed => feed.key, makeRow, (row, feed) => showRow(row, feed, own.length === 1));
  $(".add-zone", card).hidden = !lead.crop;
}

// `waited` is the age of the answer itself, which grows here when no other comes.
function showAges(card, waited) {
  const [lead] = card.feeds, { sensors, stalled, rate, result_age } = lead.health, unknown = waited > late;
  const age = result_age + waited, old = unknown || stalled || age > late + lead.hop + (rate ? Math.min(2 / rate, 30) : 0);
  card.classList.toggle("old", old);
  for (const part of card.querySelectorAll(".picture, .spectrogram"))
    $(".age", part).textContent = part.taken ? `${duration((performance.now() - part.taken) / 1000)} old` : "";

  const down = (name, { reason, age }) =>
    `${name} is down (${reason})${age === null ? "" : `; last data ${duration(age + waited)} ago`}`;
  const lines = Object.entries(sensors).map(([name, sensor]) =>
    unknown ? [`The ${name}'s state is unknown`, "down"]
      : sensor.up ? [`The ${name} is up`, ""] : [down(`The ${name}`, sensor), "down"]);
  if (result_age === null) lines.push(["No results yet", ""]);
  else if (old || lead.label === undefined)
    lines.push([`${stalled ? "The loop is stuck. " : ""}No result for ${duration(age)}`, "down"]);
  else lines.push([lead.hop > 1 ? `A frame every ${duration(lead.hop)}` : `${rate.toFixed(1)} frames a second`, ""]);
  $(".status", card).replaceChildren(...lines.map(([text, kind]) => element("span", kind, text)));

  const isFaulty = lines.some(([, kind]) => kind), isLive = !old && lead.label !== undefined;
  const badge = isLive ? (isFaulty ? "Partly down" : "Live") : unknown ? "Unknown" : isFaulty ? "Down" : "Opening";
  Object.assign($(".badge", card), { textContent: badge, className: `badge ${isFaulty ? "bad" : ""}` });
}

function tick() {
  const waited = (performance.now() - asked) / 1000, link = $("#link");
  const words = refused
    ? "Not live: the token is no longer valid. Open the address that pgc printed."
    : "Not live: pgc does not answer.";
  link.hidden = !refused && waited <= late;
  if (link.textContent !== words) link.textContent = words;
  for (const card of $("#camera-grid").children) showAges(card, waited);
}

function showSite(now) {
  const cameras = new Map();
  for (const feed of feeds = now.feeds) cameras.set(feed.camera_key, [...cameras.get(feed.camera_key) ?? [], feed]);
  reconcile($("#camera-grid"), [...cameras.values()], own => own[0].camera_key, makeCard, showCard);
  showStorage(now);
  if ($("#states").open) showStates();
  reconcile($("#waiting"), Object.entries(now.waiting), String,
    ([name, why]) => element("p", "empty down", `${name || "The camera"} has not opened: ${why}`));
  Object.assign($("#read-only"), {
    hidden: !now.read_only, textContent: now.read_only && `Corrections are off. ${sentence(now.read_only)}` });
  document.body.classList.toggle("read-only", Boolean(now.read_only));
  refreshList(now);
}

async function refresh() {
  const sent = performance.now();
  try {
    if (document.hidden) return;
    const cards = [...$("#camera-grid").children].filter(card => card.isOnScreen || $("#states").open);
    const shown = JSON.stringify(Object.fromEntries(cards.map(card => [card.feeds[0].key, card.shown ?? ""])));
    const now = await get("now", { shown });
    [asked, refused, late] = [sent, false, LATE + 2 * Math.min((performance.now() - sent) / 1000, LATE)];
    showSite(now);
    tick();
  } catch (error) {  // the ages tell
    refused = error.status === 403;
  } finally {
    setTimeout(refresh, POLL);
  }
}
refresh();
setInterval(tick, POLL);
