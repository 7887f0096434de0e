// One finding: what broke, both sides of the conflict, and the fix. The evidence follows.

function excerpt({ excerpt: lines, line }) {
  const indents = lines.filter(({ text }) => text.trim()).map(({ text }) => text.search(/\S/));
  const shared = Math.min(...indents);
  const row = ({ number, text }) =>
    h(
      ["div.line.here", "div.line"][Math.abs(number - line)] ?? "div.line.far",
      { "aria-current": number === line && "location" },
      h("span.number", number === line && "▶ ", `${number}`),
      h("code", { title: text.trim() }, text.slice(shared)),
    );
  return h("div.excerpt", lines.map(row));
}

/** The folder may be long, so it is the part that gives way. */
function placeOf({ place, function: inside }) {
  const cut = place.lastIndexOf("/") + 1;
  return h(
    "p.where",
    { title: place },
    cut > 0 && [h("span.folder", place.slice(0, cut - 1)), h("span.slash", "/")],
    h("strong", place.slice(cut)),
    inside && inside !== "<module>" && h("span.function", ` in ${inside}`),
  );
}

function locationCard(location) {
  return h(
    location.blamed ? "div.location.blamed" : "div.location",
    h("p.who", rankChip(location.ranks, location.blamed), h("span.text", location.action), location.blamed && blameTag()),
    location.place ? placeOf(location) : h("p.where", "at no line of the job's own code"),
    location.excerpt.length > 0 && excerpt(location),
  );
}

/**
 * The first two locations show their source, and a rank to blame is always among them. If both are of ranks to
 * blame, the side that suffers follows at once, in one line.
 */
function arrangeLocations(locations) {
  const sides = locations.slice(0, 2);
  const culprit = locations.find((location) => location.blamed);
  if (culprit && !sides.includes(culprit)) sides[1] = culprit;
  const victim = sides.every((side) => side.blamed) && locations.find((location) => !location.blamed);
  return { sides, victim, others: locations.filter((location) => location !== victim && !sides.includes(location)) };
}

function otherLocation(location) {
  const summary = [
    rankChip(location.ranks, location.blamed),
    h("span.text", " ", location.action, " "),
    h("span.place", { title: location.place }, lessFolder(location.place)),
    location.source && h("code.muted", " ", location.source),
  ];
  return location.excerpt.length > 0 ? disclosure(summary, locationCard(location)) : h("p", summary);
}

function findingLabel(finding) {
  return h("p.label", status(SEVERITY_TONES[finding.severity], finding.severity), h("code.kind", finding.kind));
}

/** The checks put a detail, such as an exception's text, on later lines. */
function headline(tag, message) {
  const [first, ...rest] = message.split("\n");
  const LONG = 200;
  return [h(`${tag}.headline${first.length > LONG ? ".long" : ""}`, first), rest.length > 0 && h("pre.text", rest.join("\n"))];
}

function findingArticle(finding, role) {
  const { sides, victim, others } = arrangeLocations(finding.locations);
  const stacks = finding.locations.filter((location) => location.stack?.length > 0);
  const label = findingLabel(finding);
  if (role) label.append(h("span.muted", role));
  if (finding.ranks.length > 0) label.append(h("span.muted", "blames ", describeRanks(finding.ranks)));
  return h(
    `article.finding.${finding.severity}`,
    { "data-kind": finding.kind },
    label,
    headline("h2", finding.message),
    sides.length > 0 && h("div.sides", sides.map(locationCard)),
    victim && h("div.others.victim", otherLocation(victim)),
    finding.help && callout("good", "Fix", h("p.text.help", finding.help)),
    finding.notes.length > 0 && callout("idle", finding.notes.length > 1 ? "Notes" : "Note", bullets(finding.notes)),
    finding.picture && picture(finding.picture),
    others.length > 0 && h("div.others", h("h3", "Also involved"), others.map(otherLocation)),
    finding.threads?.length > 0 && h("div.threads", h("h3", "Threads, with the innermost frame last"), threadStacks(finding)),
    h(
      "div.more",
      stacks.length > 0 && disclosure("Stacks, merged across ranks", h("div.stack", mergedStacks(stacks, finding.frames))),
      disclosure(
        `About ${finding.kind}`,
        h("div.about", [finding.meaning, ...finding.explanation.split("\n\n")].map((paragraph) => h("p", paragraph))),
      ),
    ),
  );
}

/** For a finding that is not the one to read first. */
function foldedFinding(finding) {
  const summary = [status(SEVERITY_TONES[finding.severity], finding.kind), " ", finding.message.split("\n")[0]];
  return h("div.folded", disclosure(summary, findingArticle(finding)));
}
