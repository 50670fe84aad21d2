// What all dialogs share; enlarging a frame, saying what it is, and choosing the labels that raise events.
const CHOICES = 10, LISTED = 200;

for (const dialog of document.querySelectorAll("dialog")) {
  $(".close", dialog).onclick = () => dialog.close();
  dialog.addEventListener("close", () => {
    $("audio, video", dialog)?.pause();
    noteChange();
    matchHistory();
  });
}

function show(dialog, focused) {
  $(".error", dialog).textContent = "";
  dialog.showModal();
  focused?.focus({ preventScroll: true });
  noteChange();
  matchHistory();
}

// While a dialog is open, the browser's history has an entry for it, so that Back closes it.
let isGoingBack = false;
function matchHistory() {
  const isOpen = Boolean($("dialog[open]"));
  if (isGoingBack || isOpen === (history.state === "dialog")) return;
  isGoingBack = !isOpen;
  isOpen ? history.pushState("dialog", "") : history.back();
}
addEventListener("popstate", () => {
  if (!isGoingBack) document.querySelectorAll("dialog[open]").forEach(dialog => dialog.close());
  isGoingBack = false;
  matchHistory();
});
history.replaceState(null, "");  // no dialog outlasts a reload

function enlarge(caption, card) {
  const dialog = $("#large"), lines = [...card.querySelectorAll(".words p, .tags > *")].map(x => x.textContent);
  $("h2", dialog).textContent = $("strong", card).textContent;
  $(".about", dialog).textContent = lines.filter(Boolean).join(" · ");
  $(".still", dialog).replaceChildren(viewOf(caption, { isWhole: true }));
  show(dialog);
}

// A clip takes the place of the enlarged picture. Some browsers lack H.265, and can only save it.
async function play(caption, card) {
  const url = await mediaUrl("clip", caption.id), dialog = $("#large");
  if ($("dialog[open]")) return URL.revokeObjectURL(url);
  URL.revokeObjectURL(play.url);
  enlarge(caption, card);
  const video = Object.assign(element("video"), { src: play.url = url, controls: true, playsInline: true, muted: true, autoplay: true });
  video.onerror = video.onloadedmetadata = () => $(".error", dialog).textContent =
    video.videoWidth && !video.error ? "" : "This browser cannot show the clip. Save it, and open it in a video player.";
  $(".still", dialog).replaceChildren(video);
  $(".about", dialog).append(" · ", Object.assign(element("a", "", "Save the clip"), { href: url, download: `${caption.id}.mp4` }));
}

// Run one change at a time, and keep the dialog open with the reason if it fails.
async function attempt(dialog, change) {
  if (dialog.hasAttribute("aria-busy")) return false;
  dialog.setAttribute("aria-busy", "true");
  $(".error", dialog).textContent = "";
  try {
    await change();
    return true;
  } catch (error) {
    if (dialog.open) Object.assign($(".error", dialog), { textContent: explained(error) }).scrollIntoView();
    else toast(explained(error));
    return false;
  } finally {
    dialog.removeAttribute("aria-busy");
  }
}

// On a slow link several may be asked for, and the last one is meant.
async function openTeaching(held, title = "What is this?") {
  const turn = openTeaching.turn = {}, caption = await held;
  if (!caption.answers.length) return toast("Nothing has come into view to teach. Try again when something has.");
  const { labels } = await get("labels", { feed: caption.feed });
  if (turn !== openTeaching.turn || $("dialog[open]")) return;
  $("#teach-title").textContent = title;
  fillTeaching(caption, caption.subjects ?? [], caption.box ? [...labels, NOTHING] : labels);
  show($("#teach"), $("#teach .choices button"));
}

// `subjects` are the captions of all that the frame holds, among which the user can choose.
function fillTeaching(caption, subjects, labels) {
  const dialog = $("#teach"), form = $("form", dialog);
  const teach = label => attempt(dialog, async () => {
    await saveExample(caption, label, form.events.checked);
    dialog.close();
  });

  const still = $(".still", dialog);
  still.replaceChildren(...caption.crop ? [viewOf(caption)] : []);
  // The smallest come last, so that none lies hidden under another.
  for (const other of subjects.toSorted((a, b) => b.box[2] * b.box[3] - a.box[2] * a.box[3])) {
    const choice = button("", () => fillTeaching(other, subjects, labels), other.id === caption.id ? "subject" : "subject unnamed");
    choice.ariaLabel = `Choose the subject that looks like ${other.answers[0][0]}`;
    place(choice, other.box);
    $(".view", still).append(choice);
  }
  if (caption.has_sound) {
    const audio = dialog.audio ??= Object.assign(new Audio(), { controls: true });
    still.append(audio);
    load(audio, caption).catch(() => audio.remove());
  }
  $(".about", dialog).textContent = `${titleOfKey(caption.feed)}, ${moment(caption.time)}`
    + `. Choose the right label${subjects.length > 1 ? ", or tap a box to teach another subject" : ""}.`;
  const scores = new Map(caption.answers), known = new Set(labels);
  // Taught labels come last in the list, and are the likeliest to be wanted again.
  const offered = [...new Set([...scores.keys(), ...labels.slice(-CHOICES).reverse()])].filter(x => known.has(x));
  $(".choices", dialog).replaceChildren(...offered.slice(0, CHOICES).map(label => {
    const choice = button(label, () => teach(label));
    if (scores.has(label)) choice.append(" ", element("span", "quiet", percent(scores.get(label))));
    return choice;
  }));
  const lowered = new Set(labels.map(x => x.toLowerCase()));
  form.reset();
  (form.oninput = () => {
    const typed = form.label.value.trim().toLowerCase(), like = labels.filter(x => x.toLowerCase().includes(typed));
    $(".check", form).hidden = !typed || lowered.has(typed);
    $("datalist", form).replaceChildren(...like.slice(0, LISTED).map(x => new Option("", x)));
  })();
  form.onsubmit = event => { event.preventDefault(); teach(form.label.value); };
}

// Ticks are saved one by one, in the order in which they were made.
let ticks = Promise.resolve();

async function openWatching(feed) {
  const dialog = $("#watch"), search = $("input[type=search]", dialog), progress = $(".progress", dialog);
  await ticks;
  const { labels, watched } = await get("labels", { feed: feed.key });
  const saved = new Set(watched), unsaved = new Map();  // the last tick of each label, until it is saved
  const isTicked = label => unsaved.get(label)?.events ?? saved.has(label);

  async function save(tick) {
    const { label, events } = tick;
    let outcome = `Saved: “${label}” raises ${events ? "" : "no "}events.`;
    try {
      await post("watch", { feed: feed.key, ...tick });
      events ? saved.add(label) : saved.delete(label);
    } catch (error) {
      const reason = `“${label}”: ${explained(error)}`;
      dialog.open ? $(".error", dialog).textContent = reason : toast(reason);
      outcome = "";
    }
    if (unsaved.get(label) === tick) unsaved.delete(label);
    if (!unsaved.size) progress.textContent = outcome;
    for (const box of dialog.querySelectorAll(".checks input")) box.checked = isTicked(box.value);
  }

  const check = label => {
    const box = Object.assign(element("input"), { type: "checkbox", value: label, checked: isTicked(label) });
    box.onchange = () => {
      const tick = { label, events: box.checked };
      unsaved.set(label, tick);
      progress.textContent = "Saving…";
      ticks = ticks.then(() => save(tick));
    };
    return element("label", "check", box, label);
  };
  $(".about", dialog).textContent = `${titleOf(feed)}.${feed.watch === "scene" ? " Leave out the label of the empty scene." : ""}`;
  progress.textContent = "";
  Object.assign(search, { value: "", hidden: labels.length <= CHOICES });
  (search.oninput = () => {
    const like = labels.filter(x => x.toLowerCase().includes(search.value.toLowerCase())), rest = like.length - LISTED;
    const hint = rest > 0 ? `Type above to find the other ${rest}.` : like.length ? "" : "No label has those letters.";
    $(".checks", dialog).replaceChildren(...like.slice(0, LISTED).map(check), element("p", "quiet", hint));
  })();
  show(dialog, $(".checks input", dialog));
}
