"use strict";
// The address holds the page's state: #case=NAME&run=with-2&vs=with-1&status=failed&tag=TAG&q=WORDS
const FILTERS = ["status", "tag", "q"];
const NO_RUN = "none";
const filters = document.getElementById("filters");
const cases = [...document.querySelectorAll(".case")];

const parse = (hash) => Object.fromEntries(new URLSearchParams(hash.replace(/^#/, "")));
const nameOf = (item) => parse(item.id).case;
const runsOf = (item) => [...item.querySelectorAll(".run")];
const shownRuns = (item) => runsOf(item).filter((run) => !run.hidden).map((run) => run.dataset.run);

// The filters, and the place that is given.
function address(place) {
  const state = Object.entries({ ...place, ...Object.fromEntries(new FormData(filters)) });
  return `#${new URLSearchParams(state.filter(([, value]) => value))}`;
}

function remember(place) {
  history.replaceState(null, "", address(place));
}

function applyFilters(linked) {
  const { status, tag, q } = Object.fromEntries(new FormData(filters));
  const wanted = q.toLowerCase().split(/\s+/).filter(Boolean);
  const textOf = (item) => `${item.querySelector(".name").textContent.toLowerCase()} ${item.dataset.words}`;
  for (const item of cases) {
    item.hidden = item !== linked && !(
      (!status || item.dataset.status === status) &&
      (!tag || JSON.parse(item.dataset.tags).includes(tag)) &&
      wanted.every((word) => textOf(item).includes(word))
    );
  }
  const shown = cases.filter((item) => !item.hidden).length;
  const counts = [shown, cases.length].map((number) => number.toLocaleString("en"));
  say(shown === cases.length ? "" : shown ? `Showing ${counts.join(" of ")} cases.` : "No case matches these filters.");
}

function say(message) {
  Object.assign(document.getElementById("matches"), { textContent: message, hidden: !message });
}

// Builds a case's body the first time that it is needed.
function prepare(item) {
  const deferred = item.querySelector("noscript");
  if (deferred) deferred.outerHTML = deferred.textContent;
  if (runsOf(item).length < 2) return runsOf(item)[0]?.classList.add("alone");
  if (item.querySelector(".pickers")) return;
  const pickers = Object.assign(document.createElement("div"), { className: "pickers" });
  for (const label of ["Show", "Beside"]) {
    const select = Object.assign(document.createElement("select"), { ariaLabel: label });
    select.append(...runsOf(item).map((run) => new Option(run.dataset.label, run.dataset.run)));
    if (label === "Beside") select.append(new Option("nothing", NO_RUN));
    pickers.appendChild(document.createElement("label")).append(label, select);
  }
  pickers.addEventListener("change", ({ target }) => {
    const [first, second] = pickers.querySelectorAll("select");
    const [left, right] = shownRuns(item);
    // Choosing the run that the other side shows swaps the two.
    const chosen = first.value !== second.value ? [first.value, second.value] : target === first || right ? [right, left] : [left];
    const [run, vs] = showRuns(item, chosen[0], chosen[1] ?? NO_RUN);
    mark();
    remember({ case: nameOf(item), run, vs });
  });
  item.querySelector(".panes").before(pickers);
  showRuns(item);
}

// Shows two runs, and returns their names. In place of one that is not given or not there, it takes a default.
function showRuns(item, left, right) {
  const panes = item.querySelector(".panes");
  const byName = new Map(runsOf(item).map((run) => [run.dataset.run, run]));
  const defaults = panes.dataset.firstShown.split(" ");
  if (!byName.has(left)) left = defaults[0];
  if (right === left || !(byName.has(right) || right === NO_RUN)) {
    const others = defaults.filter((name) => name !== left).reverse();
    right = others.find((name) => name.split("-")[0] !== left.split("-")[0]) ?? others[0] ?? NO_RUN;
  }
  const names = [left, right];
  for (const [name, run] of byName) {
    run.hidden = !names.includes(name);
    run.classList.toggle("alone", right === NO_RUN);
  }
  panes.prepend(...names.map((name) => byName.get(name)).filter(Boolean));
  item.querySelectorAll(".pickers select").forEach((select, index) => { select.value = names[index]; });
  for (const link of item.querySelectorAll(".run-list a")) link.ariaCurrent = names.includes(link.dataset.run) || null;
  return names;
}

function mark(...elements) {
  for (const element of document.querySelectorAll(".marked")) element.classList.remove("marked");
  for (const element of elements) element?.classList.add("marked");
}

function followAddress() {
  const state = parse(location.hash);
  filters.reset();
  for (const name of FILTERS) {
    if (state[name] && filters[name]) filters[name].value = state[name];
  }
  const item = cases.find((each) => nameOf(each) === state.case);
  applyFilters(item);
  if (!item) {
    mark();
    if (state.case) say(`This report has no case named ${state.case}.`);
    return;
  }
  prepare(item);
  item.open = true;
  const run = runsOf(item).find((each) => each.dataset.run === state.run);
  if (run) showRuns(item, state.run, state.vs);
  mark(item, run);
  (run ?? item.querySelector("summary")).focus({ preventScroll: true });
  (run ?? item).scrollIntoView();
}

if (filters) {
  filters.hidden = false;
  filters.addEventListener("input", () => {
    applyFilters();
    mark();
    remember();
  });
  filters.addEventListener("submit", (event) => event.preventDefault());
  addEventListener("keydown", (event) => {
    if (event.key === "/" && event.target !== filters.q && !event.ctrlKey && !event.metaKey) {
      event.preventDefault();
      filters.q.focus();
    }
  });
  // The browser's own search opens cases too.
  addEventListener("toggle", ({ target }) => target.matches(".case[open]") && prepare(target), true);
  addEventListener("click", (event) => {
    const item = event.target.closest(".case > summary")?.parentElement;
    if (item) {
      prepare(item);
      mark();
      remember(item.open ? {} : { case: nameOf(item) });
    }
    const link = event.target.closest('a[href^="#case="]');
    if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
      // A link keeps the filters, and works again when the address has not changed.
      event.preventDefault();
      history.pushState(null, "", address(parse(link.hash)));
      followAddress();
    }
  });
  addEventListener("hashchange", followAddress);
  // Not sooner: a browser restores the form's values and the scroll position when its reader comes back to the page.
  addEventListener("pageshow", (event) => event.persisted || followAddress());
}
