// What every page has: the bar, the verdict, sections, and the marks that go with each colour.

/** A page adds its function here, under the name that it gives as Page::view. It returns the page's content. */
const views = {};

const TONE_MARKS = { good: "✓", bad: "✕", warn: "!", idle: "–" };
const VERDICT_TONES = { clean: "good", faulty: "bad", inconclusive: "warn" };
const SEVERITY_TONES = { error: "bad", warning: "warn" };

const mark = (tone) => h(`span.mark.${tone}`, { "aria-hidden": "true" }, TONE_MARKS[tone]);
const status = (tone, text) => h(`span.status.${tone}`, mark(tone), text);
const rankChip = (ranges, blamed = false) => h(blamed ? "span.ranks.blamed" : "span.ranks", describeRanks(ranges));
const blameTag = () => h("span.tag.bad", "to blame");

function verdictHeading(tone, text, detail, facts) {
  return h(
    "div.verdict",
    h("h1", status(tone, text), detail && h("span.tally", " ", detail)),
    h("ul.facts", facts.filter(Boolean).map((fact) => h("li", fact))),
  );
}

/** The bar links to each section. */
function section(id, title, ...children) {
  return h("section", { id, "data-title": title, "aria-label": title }, h("h2", title), children);
}

function callout(tone, title, ...children) {
  return h(`div.callout.${tone}`, h("strong", title), h("div", children));
}

const bullets = (texts) => h("ul.bullets", texts.map((text) => h("li.text", text)));

function table(headings, rows) {
  return h("table.list", h("thead", h("tr", headings.map((text) => h("th", { scope: "col" }, text)))), h("tbody", rows));
}

function themeButton() {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const button = h("button", { type: "button", onclick: () => choose(document.documentElement.dataset.theme !== "dark") });
  function choose(dark) {
    document.documentElement.dataset.theme = dark ? "dark" : "light";
    button.textContent = dark ? "Light theme" : "Dark theme";
    document.dispatchEvent(new Event("themechange"));
  }
  system.addEventListener("change", () => choose(system.matches));
  choose(system.matches);
  return button;
}

function showPage() {
  const { view, version } = document.body.dataset;
  const main = h("main", views[view](JSON.parse(document.getElementById("data").textContent)));
  const links = [...main.querySelectorAll("[data-title]")].map(({ id, dataset }) => h("a", { href: `#${id}` }, dataset.title));
  document.getElementById("plain").replaceWith(
    h("header", h("div.bar", h("span.brand", "RankSan"), h("nav", { "aria-label": "Sections" }, links), themeButton())),
    main,
    h("footer", `RankSan ${version}`),
  );
}
