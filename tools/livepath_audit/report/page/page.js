"use strict";

const VERDICTS = ["production", "opt-in", "test-only", "unreached"];
const PAGE_SIZE = 200;
const { summary, views, strings, hops } = JSON.parse(document.getElementById("report").textContent);
const byId = (id) => document.getElementById(id);
const state = { view: views.Guards.length ? "Guards" : "Functions", verdicts: new Set(), matches: [] };

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function button(className, label, pressed, onClick) {
  const made = element("button", className, label);
  made.setAttribute("aria-pressed", pressed);
  made.addEventListener("click", onClick);
  return made;
}

function place(path, line) {
  return strings[path] + (line ? `:${line}` : "");
}

function drawChain(last) {
  if (last < 0) return element("p", "chain", "No root reaches it. audit why FILE:LINE says who calls it.");
  const chain = element("ol", "chain");
  for (let at = last; at >= 0; at = hops[at][0]) {
    const [, name, path, line, doubt] = hops[at];
    const hop = element("li", strings[doubt] ? "possible" : "", element("span", "name", strings[name]));
    hop.append(element("span", "place", place(path, line)));
    if (strings[doubt]) hop.append(element("span", "doubt", `possible: ${strings[doubt]}`));
    chain.prepend(hop);
  }
  return chain;
}

function remarks(row) {
  const certainty = row.certainty && row.certainty !== "exact" ? [row.certainty] : [];
  return [...(row.requires ?? []).map((setting) => `requires ${setting}`), ...certainty];
}

function drawRow(row) {
  const hasChain = row.chain !== undefined;
  const label = row.fails === undefined ? row.verdict ?? "" : row.fails ? "failing" : "warning";
  const about = element("span", "", element("span", "name", strings[row.name]));
  about.append(...remarks(row).map((remark) => element("span", "remark", remark)));
  about.append(element("span", "detail", strings[row.detail]));
  const heading = element(hasChain ? "summary" : "div", "heading", element("span", "badge", label), about);
  heading.append(element("span", "place", place(row.path, row.line)));
  const drawn = element(hasChain ? "details" : "div", `row ${label}`, heading);
  if (hasChain) heading.addEventListener("click", () => drawn.append(drawChain(row.chain)), { once: true });
  return drawn;
}

function showMore() {
  const rows = byId("rows");
  rows.append(...state.matches.slice(rows.children.length, rows.children.length + PAGE_SIZE).map(drawRow));
  byId("more").hidden = rows.children.length === state.matches.length;
}

function searchText(row) {
  const words = [strings[row.name], strings[row.detail], place(row.path, row.line), ...remarks(row)];
  return (row.searchText ??= words.join(" ").toLowerCase());
}

function choose(view) {
  state.view = view;
  update();
  byId("views").querySelector("[aria-pressed=true]").focus();
}

function toggle(verdict) {
  if (!state.verdicts.delete(verdict)) state.verdicts.add(verdict);
  update();
  byId("verdicts").querySelector(`.${verdict}`).focus();
}

function update() {
  const all = views[state.view];
  const words = byId("search").value.toLowerCase().split(/\s+/);
  const found = all.filter((row) => words.every((word) => searchText(row).includes(word)));
  const hasVerdicts = all.some((row) => row.verdict);
  state.matches = hasVerdicts && state.verdicts.size ? found.filter((row) => state.verdicts.has(row.verdict)) : found;

  const listed = Object.keys(views).filter((view, index) => index < 3 || views[view].length);
  byId("views").replaceChildren(
    ...listed.map((view) => button("", `${view} ${views[view].length}`, view === state.view, () => choose(view))),
  );
  byId("verdicts").replaceChildren(
    ...(hasVerdicts ? VERDICTS : []).map((verdict) => {
      const label = `${verdict} ${found.filter((row) => row.verdict === verdict).length}`;
      return button(verdict, label, state.verdicts.has(verdict), () => toggle(verdict));
    }),
  );
  const hint = state.matches.some((row) => row.chain >= 0) ? " Open a row to see its chain." : "";
  byId("count").textContent = `${state.matches.length} of ${all.length} ${state.view.toLowerCase()}.${hint}`;
  byId("rows").replaceChildren();
  showMore();
}

byId("summary").append(...summary.map((sentence) => element("p", "", sentence)));
byId("search").addEventListener("input", update);
byId("more").addEventListener("click", showMore);
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== byId("search")) {
    event.preventDefault();
    byId("search").focus();
  }
});
update();
