// The page of a suite: bug and fix side by side for each scenario.

const OUTCOME_TONES = { failed: "bad", skipped: "warn", held: "good" };

/** A manifest is anyone's text, so only a web address becomes a link. */
function sourceLink(address) {
  return /^https?:\/\//.test(address) ? h("a", { href: address }, address.replace(/^https?:\/\//, "")) : address;
}

function fileLink(folder, file, text) {
  const parts = folder.split("/").filter(Boolean).map(encodeURIComponent);
  return h("a", { href: [".", ...parts, file].join("/") }, text);
}

function expectationList(expectations) {
  const item = ({ says, observed, held }) =>
    h(
      held ? "li" : "li.broken",
      status(held ? "good" : "bad", held ? "held" : "failed"),
      h("div", h("p.text", says), observed && observed !== says && h("p.text.muted", "observed: ", observed)),
    );
  return h("ul.expectations", expectations.map(item));
}

function briefFinding(finding) {
  const lines = finding.locations.filter((location) => location.excerpt.length > 0);
  const location = lines.find(({ blamed }) => blamed) ?? lines[0];
  return h("div.brief", findingLabel(finding), headline("p", finding.message), location && locationCard(location));
}

function variantColumn(title, variant) {
  if (!variant) return h("div.variant", h("h3", title), h("p.muted", "Did not run."));
  return h(
    "div.variant",
    h("h3", title, h("span.muted", ` ${variant.verdict}, ${variant.tally}`)),
    variant.findings.map(briefFinding),
    variant.gaps.length > 0 && callout("warn", "Gaps", bullets(variant.gaps)),
    expectationList(variant.expectations),
    h(
      "ul.facts",
      h("li", variant.hardware),
      h("li", describeDuration(variant.seconds * 1e6)),
      h("li", fileLink(variant.folder, "report.html", "Full report")),
      h("li", fileLink(variant.folder, "output.log", "Output")),
    ),
  );
}

function scenarioArticle(scenario, index) {
  return h(
    "article.scenario.panel",
    { id: `scenario-${index}` },
    h(
      "div.intro",
      h("h2", scenario.name, " ", status(OUTCOME_TONES[scenario.outcome], scenario.outcome)),
      h("p.text", scenario.summary),
      scenario.source && h("p.muted.text", "Public report: ", sourceLink(scenario.source)),
      scenario.skipped && callout("warn", "Skipped", h("p.text", scenario.skipped)),
    ),
    (!scenario.skipped || scenario.bug) &&
      h("div.variants", variantColumn("With the bug", scenario.bug), variantColumn("With the fix", scenario.fixed)),
  );
}

function scenarioRow(scenario, index) {
  const broken = [scenario.bug, scenario.fixed].flatMap((variant) => variant?.expectations ?? []).find(({ held }) => !held);
  const finding = scenario.bug?.findings[0];
  return h(
    "tr",
    h("td", status(OUTCOME_TONES[scenario.outcome], scenario.outcome)),
    h("th", { scope: "row" }, h("a", { href: `#scenario-${index}` }, scenario.name)),
    h("td.text", scenario.skipped || (broken ? `Did not hold: ${broken.says}` : finding && h("code", finding.kind))),
    h("td", scenario.hardware.join("; ")),
    h("td.time", !scenario.skipped && describeDuration(scenario.seconds * 1e6)),
  );
}

views.suite = (suite) => {
  const urgency = ({ outcome }) => Object.keys(OUTCOME_TONES).indexOf(outcome);
  const scenarios = suite.scenarios.toSorted((a, b) => urgency(a) - urgency(b));
  const counts = ["failed", "skipped"].map((wanted) => {
    const count = scenarios.filter(({ outcome }) => outcome === wanted).length;
    return count > 0 && `${count} ${wanted}`;
  });
  return [
    verdictHeading(VERDICT_TONES[suite.verdict], suite.tally, "", counts),
    h("p.statement", "A scenario holds if its bug is found where the manifest says, and its fix runs clean with the evidence asked for."),
    suite.gaps.length > 0 && callout("warn", "Why it did not pass", bullets(suite.gaps)),
    suite.notes.map((note) => h("p.muted.text", capitalise(note), ".")),
    h("div.panel", table(["Result", "Scenario", "Finding, or what went wrong", "Hardware", "Time"], scenarios.map(scenarioRow))),
    scenarios.map(scenarioArticle),
  ];
};
