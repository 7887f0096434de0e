// The page of a bisect: the answer, its finding, where the runs part, and the search as a row for each trial.

const TRIAL_TONES = { good: "good", bad: "bad", skipped: "warn" };

function trialLink(trial, text) {
  if (trial.ran) return fileLink(trial.folder, "report.html", text);
  return trial.built ? fileLink(trial.folder, "build.log", text) : text;
}

/** The trial's place between the ends, over a band for the candidates that were left after it. */
function trialTrack(trial, badEnd) {
  const at = (point) => (100 * point) / badEnd;
  const from = at(trial.firstLeft - 1);
  return h(
    "td.drawn",
    h(
      "div.track",
      { role: "img", "aria-label": `candidate ${trial.point} of ${badEnd}` },
      trial.left > 0 && h("span.band", { style: `left: ${from}%; width: ${at(trial.lastLeft) - from}%` }),
      h("span.pin", { style: `left: ${at(trial.point)}%` }, mark(TRIAL_TONES[trial.outcome])),
    ),
  );
}

function optionCells(trial, options) {
  return options.map(({ good, bad }, index) => {
    const value = trial.changed[index] ? bad : good;
    return h("td", h(trial.changed[index] ? "code.setting.changed" : "code.setting", value || "(none)"));
  });
}

function trialRow(trial, search) {
  const why = trial.outcome === "skipped" && h("p.muted.text", trial.detail);
  const byOptions = search.form === "options";
  return h(
    "tr",
    h("th", { scope: "row" }, trialLink(trial, `Trial ${trial.number}`)),
    h("td", { title: trial.detail }, status(TRIAL_TONES[trial.outcome], trial.outcome), byOptions && why),
    byOptions ? optionCells(trial, search.options) : [h("td.text", trial.label, why), trialTrack(trial, search.badEnd)],
    h("td.time", trial.left),
    h("td.time", trial.confidence),
    h("td.time", describeDuration(trial.seconds * 1e6)),
    h("td.time", trial.ran && fileLink(trial.folder, "output.log", "Output"), " ", trial.built && fileLink(trial.folder, "build.log", "Build")),
  );
}

function searchSection(search) {
  const byOptions = search.form === "options";
  const headings = byOptions
    ? search.options.map(({ name, needed }) => [name, " ", needed && h("span.tag.bad", "needed")])
    : [search.form === "commits" ? "Commit" : "Value", "From the good end to the bad"];
  const rows = search.trials.map((trial) => trialRow(trial, search));
  return section(
    "search",
    "Search",
    h("p.muted", byOptions ? "A boxed value is the option's bad one." : "The band spans the candidates that were still plausible after each trial."),
    h("div.panel.trials", scroller("Trials", table(["Trial", "Outcome", ...headings, "Left", "Confidence", "Time", "Logs"], rows))),
  );
}

function diffSection({ diff, trials, goodTrial, badTrial }) {
  const side = (outcome, number, location) =>
    h("div.side", h("p", status(TRIAL_TONES[outcome], outcome), " ", trialLink(trials[number - 1], `Trial ${number}`)), locationCard(location));
  const parting = ({ agreed, good, bad }, index) => [
    index > 0 && h("h3", `After ${countOf(agreed, "equal collective")}`),
    h("div.sides", side("good", goodTrial, good), side("bad", badTrial, bad)),
  ];
  return section(
    "diff",
    "Diff",
    h(
      "div.panel.padded",
      h("h3", capitalise(diff.headline)),
      diff.partings.map(parting),
      diff.gaps.length > 0 && callout("warn", "Gaps", bullets(diff.gaps)),
      diff.notes.length > 0 && callout("idle", "Note", bullets(diff.notes)),
    ),
  );
}

views.bisect = (search) => {
  const found = search.end === "found";
  const seconds = search.trials.reduce((sum, trial) => sum + trial.seconds, 0);
  const omitted = search.candidateCount - search.candidates.length;
  const candidates = bullets([...search.candidates, ...(omitted > 0 ? [`and ${omitted} more, in result.json`] : [])]);
  return [
    verdictHeading(found ? "bad" : "warn", capitalise(search.headline), "", [
      countOf(search.trials.length, "trial"),
      describeDuration(seconds * 1e6),
      (found || search.end === "range") && `confidence ${search.confidence}`,
    ]),
    !found && search.candidateCount > 0 && disclosure(countOf(search.candidateCount, "candidate"), candidates, search.end === "range"),
    search.notes.length > 0 && callout(found ? "idle" : "warn", search.notes.length > 1 ? "Notes" : "Note", bullets(search.notes)),
    search.reproduce && callout("idle", "Reproduce", h("pre.text.command", search.reproduce)),
    search.finding && section("finding", "Finding", findingArticle(search.finding)),
    search.diff && diffSection(search),
    search.trials.length > 0 && searchSection(search),
  ];
};
