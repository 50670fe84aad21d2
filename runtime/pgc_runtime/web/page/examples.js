// Saving, listing and removing examples.

async function saveExample(caption, label, events) {
  const now = await post("teach", { id: caption.id, label, events });
  const doubt = (now.label ?? now.example.label) === now.example.label ? ""
    : ` The model still says “${now.label}”: look under Examples for one that disagrees.`;
  toast(`Saved as “${now.example.label}”.${doubt}`, button("Undo", () => forget(caption.feed, now.example)));
}

const forget = orToast(async (feed, { number, source, label }) => {
  await post("forget", { feed, number, source });
  toast(`Removed the example of “${label}”.`);
});

LISTS.examples = {
  path: "examples", title: "Examples", hint: "What each camera has been taught. They never fade.",
  empty: "No examples yet. Choose Teach on a camera or an event.",
  key: example => JSON.stringify([example.feed, example.number, example.source, example.label]),
  make: example => item(example.caption, example.label,
    [titleOfKey(example.feed), example.caption ? moment(example.caption.time) : example.source.replace(/ #\w+$/, "")],
    example.index === null && !example.is_subject ? element("span", "tag", "Not in this bundle") : "",
    [button("Remove", () => forget(example.feed, example), "danger change")]),
};
