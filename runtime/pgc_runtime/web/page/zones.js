// Drawing a zone.

// `zone` is the drawn feed to move or remove, if there is one.
async function openDrawing(feed, zone) {
  const dialog = $("#draw"), form = $("form", dialog);
  const caption = await post("hold-live", { feed: feed.key }).catch(error => { if (!zone) throw error; });
  const view = caption?.crop ? viewOf({ ...caption, box: null }) : element("div", "view", element("div", "crop"));
  const edges = ["left", "top", "width", "height"].map(name => form.elements[name]);
  const region = () => {
    const [left, top, width, height] = edges.map(input => +input.value);
    return [left, top, Math.min(width, 100 - left), Math.min(height, 100 - top)].map(x => x / 100);
  };
  const redraw = form.oninput = () => place($(".crop", view), region());
  const setEdges = values => { values.forEach((x, index) => edges[index].value = Math.round(x)); redraw(); };

  const pointOf = event => {
    const { left, top, width, height } = view.getBoundingClientRect();
    return [(event.clientX - left) / width, (event.clientY - top) / height]
      .map(share => Math.round(100 * Math.min(Math.max(share, 0), 1)));
  };
  // Or a quick drag is a fling, and the next tap only stops that.
  view.addEventListener("touchstart", event => event.preventDefault(), { passive: false });
  view.onpointerdown = down => {
    const [x, y] = pointOf(down);
    view.setPointerCapture(down.pointerId);
    view.onpointermove = move => {
      const [toX, toY] = pointOf(move);
      setEdges([Math.min(x, toX), Math.min(y, toY), Math.abs(toX - x), Math.abs(toY - y)]);
    };
    view.onlostpointercapture = () => view.onpointermove = null;
  };

  $("h2", dialog).textContent = zone ? "Edit the zone" : "Draw a zone";
  $(".still", dialog).replaceChildren(view);
  setEdges(zone?.region?.map(share => 100 * share) ?? [25, 25, 50, 50]);
  Object.assign(form.zone, { value: zone?.zone ?? "", readOnly: Boolean(zone) });
  form.watch.value = (zone ?? feed).watch;
  form.onsubmit = event => {
    event.preventDefault();
    const purpose = form.watch.value === "ignore" ? { ignore: true } : { watch: form.watch.value };
    attempt(dialog, async () => {
      await post("draw", { feed: feed.key, name: form.zone.value, region: region(), is_new: !zone, ...purpose });
      dialog.close();
      toast(`Saved the zone “${form.zone.value.trim()}”.`);
    });
  };
  Object.assign($(".erase", form), { hidden: !zone, onclick: () => {
    if (confirm(`Remove the zone “${zone.zone}”, with its examples and events?`))
      attempt(dialog, async () => {
        await post("erase", { feed: zone.key });
        dialog.close();
        toast(`Removed the zone “${zone.zone}”.`);
      });
  } });
  show(dialog);
}
