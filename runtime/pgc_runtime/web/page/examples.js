// Saving, listing and removing examples.

async function saveExample(caption, label, events) {
  const now = await post("teach", { id: caption.id, label, events });
  const doubt = (now.label ?? now.example.label) === now.example.label ? ""
    : ` The model still says “${now.label}”: look under Examples for one that disagrees.`;
  toast(`Saved as “${now.example.label}”.${doubt}`, undoing("unteach", caption.feed, now.example, "Undone."));
}

const undoing = (path, feed, { number, source }, done) => button("Undo", orToast(async () => {
  await post(path, { feed, number, source });
  toast(done);
}));

const forget = orToast(async (feed, example) => {
  await post("forget", { feed, number: example.number, source: example.source });
  toast(`Removed the example of “${example.label}”.`, undoing("restore", feed, example, "The example is back."));
});

LISTS.examples = {
  path: "examples", title: "Examples", hint: "What each camera has been taught. They never fade.",
  empty: "No examples yet. Choose Teach on a camera or an event.",
  key: example => JSON.stringify([example.feed, example.caption ? 0 : example.number, example.source, example.label]),
  make: example => item(example.caption, example.label,
    [example.group ? `Group “${example.group}”` : titleOfKey(example.feed), example.caption ? moment(example.caption.time) : example.source.replace(/ #\w+$/, "")],
    example.index === null && !example.is_subject ? element("span", "tag", "Not in this bundle") : "",
    [button("Remove", event => forget(example.feed, event.target.closest(".item").example), "danger change")]),
  update: (card, example) => card.example = example,  // whose number changes when it is brought back
};
