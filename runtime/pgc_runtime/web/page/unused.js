// What does not work as it was meant to, and what is stored and not in use.
const notices = element("div", "notices"), setAside = element("div", "notices");
const removedZones = element("details", "removed change", element("summary"), element("div", "notices"));
$("#cameras-tab").prepend(notices, setAside);
$("#cameras-tab").append(removedZones);

function makeUnused(unused) {
  const target = Object.assign(element("select"), { ariaLabel: "Where to use it", hidden: !unused.can_take_up });
  const takeUp = button(unused.is_zone ? "Restore" : "Use it there", orToast(async () => {
    await post("take-up", { unused: unused.key, feed: target.value });
    toast("It is in use again.");
  }), "main");
  const discard = button("Delete", orToast(async () => {
    if (!confirm(`${unused.text}.\n\nDelete it for good, with its examples and events?`)) return;
    await post("discard", { unused: unused.key });
    toast("Deleted.");
  }), "danger");
  takeUp.hidden = !unused.can_take_up;
  const labels = unused.labels.length ? ` It was taught ${unused.labels.map(x => `“${x}”`).join(", ")}.` : "";
  return element("div", "notice", element("p", "", `${unused.text}.${labels}`), element("div", "buttons change", target, takeUp, discard));
}

function showUnused(notice, unused) {
  const target = $("select", notice), isFirst = !target.options.length;
  const leads = [...$("#camera-grid").children].map(card => card.feeds[0]);
  const offered = unused.needs_camera ? leads : feeds.filter(feed => feed.watch !== "ignore");
  reconcile(target, offered, feed => feed.key, feed => new Option("", feed.key), (option, feed) => {
    const text = unused.needs_camera ? feed.camera ?? feed.input : titleOf(feed);
    if (option.text !== text) option.text = text;
  });
  const earlier = offered.find(x => x.key === unused.feed) ?? offered.find(x => x.camera_key === unused.feed);
  if (isFirst && earlier) target.value = earlier.key;
}

function showStorage(now) {
  reconcile(notices, [...new Set(now.notices)], String, text => element("p", "notice", /[.?]$/.test(text) ? text : `${text}.`));
  const removed = now.unused.filter(x => x.is_deliberate), keyOf = x => x.key + x.text;
  reconcile(setAside, now.unused.filter(x => !x.is_deliberate), keyOf, makeUnused, showUnused);
  reconcile(removedZones.lastChild, removed, keyOf, makeUnused, showUnused);
  removedZones.hidden = !removed.length;
  removedZones.firstChild.textContent = `Removed zones and earlier states (${removed.length})`;
}
