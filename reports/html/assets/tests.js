// The page of a pytest session: a row for each test that started a job.

function testRow({ name, passed, folder, lines, hardware }) {
  return h(
    "tr",
    h("td", passed ? status("good", "passed") : status("bad", "failed")),
    h("th.text", { scope: "row" }, fileLink(folder, "report.html", name)),
    h("td", lines.map((line) => h("p.text", line))),
    h("td", hardware),
  );
}

views.tests = ({ verdict, tally, tests }) => {
  const rows = tests.toSorted((a, b) => a.passed - b.passed || b.lines.length - a.lines.length).map(testRow);
  return [
    verdictHeading(VERDICT_TONES[verdict], verdict, tally, []),
    rows.length > 0 && h("div.panel", table(["Result", "Test", "Findings", "Hardware"], rows)),
  ];
};
