// Drawing a zone, and showing it its states.
const CORNERS = [[0, 0], [1, 0], [0, 1], [1, 1]];
const clamp = (value, least, most) => Math.min(Math.max(value, least), most);
const cardOf = feed => [...$("#camera-grid").children].find(card => card.key === feed.camera_key);

// Let a pointer draw `box` in `view`, move it, or pull a corner. Edges are in percent.
function makeDraggable(view, box, getEdges, setEdges) {
  const pointOf = event => {
    const { left, top, width, height } = view.getBoundingClientRect();
    return [100 * (event.clientX - left) / width, 100 * (event.clientY - top) / height];
  };
  for (const corner of CORNERS) {
    const handle = Object.assign(element("div", "handle"), { corner });
    ["--x", "--y"].forEach((name, axis) => handle.style.setProperty(name, corner[axis]));
    box.append(handle);
  }
  // Or a quick drag is a fling, and the next tap only stops that.
  view.addEventListener("touchstart", event => event.preventDefault(), { passive: false });
  view.onpointerdown = down => {
    const from = pointOf(down), edges = getEdges(), { corner } = down.target;
    const span = (axis, to) => {
      const start = edges[axis], length = edges[axis + 2], shift = to - from[axis];
      if (down.target === box) return [clamp(start + shift, 0, 100 - length), length];
      const ends = corner ? [start + (1 - corner[axis]) * length, start + corner[axis] * length + shift] : [from[axis], to];
      const [first, last] = ends.map(x => clamp(x, 0, 100)).sort((a, b) => a - b);
      return [first, last - first];
    };
    view.setPointerCapture(down.pointerId);
    view.onpointermove = move => {
      const [[left, width], [top, height]] = pointOf(move).map((to, axis) => span(axis, to));
      if (Math.min(width, height) >= 1) setEdges([left, top, width, height].map(x => +x.toFixed(1)));
    };
    view.onlostpointercapture = () => view.onpointermove = null;
  };
}

// "space 7" is followed by "space 8".
function nextName(name, siblings) {
  const [, stem, number] = name.match(/^(.*?)(\d*)$/);
  for (let next = (+number || 1) + 1; ; next++) {
    const offered = `${stem}${number ? "" : " "}${next}`;
    if (!siblings.some(feed => feed.zone === offered)) return offered;
  }
}

// `zone` is the drawn feed to change, if there is one. A new zone can be `like` another.
function openDrawing(feed, zone, like) {
  const dialog = $("#draw"), form = $("form", dialog), card = cardOf(feed), model = zone ?? like;
  const image = Object.assign(new Image(), { alt: "The camera's picture" }), last = $(".picture img", card).src;
  if (last) image.src = last;
  const others = card.feeds.filter(x => x.zone && x.region && x.key !== zone?.key).map(other => {
    const outline = element("div", "box");
    place(outline, other.region);
    return outline;
  });
  const box = element("div", model ? "crop" : "crop is-unplaced"), view = element("div", "view", image, ...others, box);
  view.style.setProperty("--aspect", card.aspect ?? 16 / 9);

  const inputs = ["left", "top", "width", "height"].map(name => form.elements[name]);
  const getEdges = () => {
    const [left, top, width, height] = inputs.map(input => +input.value);
    return [left, top, Math.min(width, 100 - left), Math.min(height, 100 - top)];
  };
  const redraw = () => place(box, getEdges().map(x => x / 100));
  const fill = edges => { edges.forEach((x, index) => inputs[index].value = +x.toFixed(4)); redraw(); };
  makeDraggable(view, box, getEdges, edges => { box.classList.remove("is-unplaced"); fill(edges); });
  const edges = model?.region?.map(share => 100 * share) ?? [25, 25, 50, 50];
  if (like) edges[0] = Math.min(edges[0] + edges[2], 100 - edges[2]);
  fill(edges);

  const states = $(".states div", form), stateInputs = () => [...states.querySelectorAll("input")];
  const addState = (value = "") => {
    const count = states.children.length, placeholder = ["open", "shut"][count] ?? "";
    const input = Object.assign(element("input"), { value, placeholder, required: count < 2, maxLength: 1000, autocapitalize: "none" });
    states.append(element("label", "", `State ${count + 1}`, input));
    return input;
  };
  const setStates = labels => { states.replaceChildren(); (labels.length ? labels : ["", ""]).forEach(x => addState(x)); };
  $(".states button", form).onclick = () => addState().focus();
  setStates(model?.own_among ?? []);
  $("#groups").replaceChildren(...[...new Set(feeds.map(x => x.group).filter(Boolean))].map(x => new Option("", x)));
  form.group.value = model?.group ?? "";
  form.zone.value = zone?.zone ?? (like ? nextName(like.zone, card.feeds) : "");
  form.watch.value = model?.own_among.length ? "states" : (model ?? feed).watch;
  (form.oninput = event => {
    const member = event?.target === form.group && feeds.find(x => x.group && x.group === form.group.value.trim());
    if (member && stateInputs().every(x => !x.value)) setStates(member.among);
    $(".states", form).hidden = $(".states", form).disabled = form.watch.value !== "states";
    $(".group", form).hidden = !["states", "scene"].includes(form.watch.value);
    redraw();
  })();

  form.onsubmit = event => {
    event.preventDefault();
    const name = form.zone.value.trim().split(/\s+/).join(" "), group = form.group.value;
    const purpose = { ignore: { ignore: true }, subjects: { watch: "subjects" }, scene: { watch: "scene", group },
      states: { watch: "scene", group, among: stateInputs().map(x => x.value) } }[form.watch.value];
    attempt(dialog, async () => {
      const region = getEdges().map(x => x / 100);
      await post("draw", { feed: (zone ?? feed).key, name, region, is_new: !zone, ...purpose });
      showSite(await get("now"));
      dialog.close();
      const saved = feeds.find(x => x.camera_key === feed.camera_key && x.zone === name);
      if (saved && purpose.among && (!zone || saved.readiness?.verdict === "untaught")) openStates(saved);
      else toast(`Saved the zone “${name}”.`);
    });
  };
  Object.assign($(".erase", form), { hidden: !zone, onclick: () => attempt(dialog, async () => {
    await post("erase", { feed: zone.key });
    dialog.close();
    $(".add-zone", card).focus();
    toast(`Removed the zone “${zone.zone}”.`, button("Undo", orToast(async () => {
      await post("take-up", { unused: zone.key, feed: feed.key === zone.key ? card.feeds[0].key : feed.key });
      toast(`The zone “${zone.zone}” is back.`);
    })));
  }) });

  $("h2", dialog).textContent = zone ? "Edit the zone" : "Draw a zone";
  $(".about", dialog).textContent = (last ? "" : "The camera has no picture just now. ")
    + (model ? "Drag the zone to move it, or a corner to resize it." : "Drag to draw it. Then move it, or pull a corner.")
    + (zone?.watch === "scene" ? " At another place it learns afresh, and its examples are set aside." : "");
  $(".still", dialog).replaceChildren(view);
  show(dialog);
}

function openStates(feed) {
  const dialog = $("#states");
  dialog.key = feed.key;
  $(".saved", dialog).replaceChildren();
  $(".labels", dialog).replaceChildren();
  showStates();
  show(dialog);
}

// It follows the camera, so that one can wait for a state with the dialog open.
function showStates() {
  const dialog = $("#states"), feed = feeds.find(x => x.key === dialog.key);
  if (!feed) return;
  const card = cardOf(feed), image = $("img", dialog), source = $(".picture img", card).src;
  $("h2", dialog).textContent = `Show “${feed.zone ?? titleOf(feed)}” its states`;
  $(".still", dialog).hidden = !(feed.crop && source);
  if (feed.crop && source) {
    const [left, top, width, height] = feed.crop;
    if (image.src !== source) image.src = source;
    $(".view", dialog).style.setProperty("--aspect", card.aspect * width / height);
    place(image, [-left / width, -top / height, 1 / width, 1 / height]);
  }
  $(".about", dialog).textContent = "Tap the state that holds now. Come back for each other state."
    + (feed.group ? ` Any zone of “${feed.group}” can show one, and all of them learn it.` : "");
  const show = label => attempt(dialog, async () => {
    const caption = await post("hold-live", { feed: feed.key });
    const { example } = await post("teach", { id: caption.id, label });
    const saved = $(".saved", dialog), undo = () => attempt(dialog, async () => {
      await post("unteach", { feed: feed.key, number: example.number, source: example.source });
      saved.replaceChildren("Undone.");
      $(".labels button", dialog)?.focus();
    });
    saved.replaceChildren(`Saved as “${example.label}”. `, button("Undo", undo));
  });
  const { labels, text } = feed.readiness ?? { labels: [], text: "" };
  if (labels) reconcile($(".labels", dialog), labels, x => x.label,
    ({ label }) => element("div", "line", button(`It is “${label}” now`, () => show(label), "main change"), element("span", "quiet")),
    (line, { examples, recognised }) => line.lastChild.textContent =
      examples < 2 ? ["No example", "1 example"][examples] : `${examples} examples, ${recognised} recognised`);
  if (labels && $(".verdict", dialog).textContent !== text) $(".verdict", dialog).textContent = text;
  Object.assign($(".another", dialog), { hidden: !feed.is_drawn, onclick: () => {
    dialog.close();
    openDrawing(card.feeds[0], undefined, feed);
  } });
}
