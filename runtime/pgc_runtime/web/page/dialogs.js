// Saying what a frame is, and choosing the labels that raise events.
const CHOICES = 10, LISTED = 200;

for (const dialog of document.querySelectorAll("dialog")) {
  $(".close", dialog).onclick = () => dialog.close();
  dialog.addEventListener("close", () => $("audio", dialog)?.pause());
}

function show(dialog, focused) {
  $(".error", dialog).textContent = "";
  dialog.showModal();
  focused?.focus();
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

async function openTeaching(held) {
  const caption = await held;
  if (!caption.answers.length) return toast("Nothing has come into view to teach. Try again when something has.");
  const { labels } = await get("labels", { feed: caption.feed });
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
    + (subjects.length > 1 ? ". Tap a box to teach another subject." : "");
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

async function openWatching(feed) {
  const dialog = $("#watch"), search = $("input[type=search]", dialog), about = $(".about", dialog);
  const { labels, watched } = await get("labels", { feed: feed.key }), chosen = new Set(watched);
  const check = label => {
    const box = Object.assign(element("input"), { type: "checkbox", checked: chosen.has(label) });
    box.onchange = async () => {
      const events = box.checked;
      if (await attempt(dialog, () => post("watch", { feed: feed.key, label, events }))) {
        events ? chosen.add(label) : chosen.delete(label);
        about.textContent = `Saved: “${label}” raises ${events ? "" : "no "}events.`;
      }
      box.checked = chosen.has(label);
    };
    return element("label", "check", box, label);
  };
  about.textContent = `${titleOf(feed)}.${feed.watch === "scene" ? " Leave out the label of the empty scene." : ""}`;
  Object.assign(search, { value: "", hidden: labels.length <= CHOICES });
  (search.oninput = () => {
    const like = labels.filter(x => x.toLowerCase().includes(search.value.toLowerCase()));
    $(".checks", dialog).replaceChildren(...like.slice(0, LISTED).map(check));
  })();
  show(dialog, $(".checks input", dialog));
}
