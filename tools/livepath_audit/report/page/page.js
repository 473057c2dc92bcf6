const OPEN_AT_FIRST = 3;
const FILTERS = [...VERDICTS, "unproven"];
const PAGE_SIZE = 200;
const { summary, files, views, strings, hops } = JSON.parse(document.getElementById("report").textContent);
const byId = (id) => document.getElementById(id);
const state = { view: "Findings", verdicts: new Set(), within: "", matches: [] };
const tree = folderTree(files.map(([path, ...lines]) => [strings[path], lines]));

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
  if (last < 0) return element("p", "chain", "No root reaches it.");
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

function drawSource([first, lines], marked) {
  const drawn = lines.map((line, index) => {
    const row = element("div", first + index === marked ? "here" : "", strings[line]);
    row.dataset.line = first + index;
    return row;
  });
  return element("pre", "source", ...drawn);
}

function drawCommand(purpose, command) {
  const code = element("code", "", command);
  const copy = element("button", "", "Copy");
  copy.addEventListener("click", async () => {
    getSelection().selectAllChildren(code);
    // A page that was opened over plain HTTP has no clipboard API.
    await (navigator.clipboard?.writeText(command) ?? Promise.reject()).catch(() => document.execCommand("copy"));
    copy.textContent = "Copied";
  });
  return element("div", "command", element("span", "", purpose), code, copy);
}

function shellWord(text) {
  return /^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", `'"'"'`)}'`;
}

function drawDetails(row) {
  const next = element("div", "next");
  if (row.source?.[1].length) next.append(drawSource(row.source, row.line));
  if (row.members?.length > 1) {
    next.append(element("p", "place", `The cluster: ${row.members.map((name) => strings[name]).join(", ")}`));
  }
  const commands = row.commands?.map((pair) => pair.map((text) => strings[text])) ?? [
    ["See the reasons", `audit why ${shellWord(place(row.path, row.line))}`],
  ];
  next.append(...commands.map((pair) => drawCommand(...pair)));
  return row.chain === undefined ? [next] : [drawChain(row.chain), next];
}

function drawRow(row) {
  const isFinding = row.fails !== undefined;
  const opens = isFinding || row.chain !== undefined;
  const label = isFinding ? (row.fails ? "failing" : "warning") : row.verdict ?? "";
  const about = element("span", "", element("span", "name", strings[row.name]));
  about.append(...remarks(row).map((remark) => element("span", "remark", remark)));
  about.append(element("span", "detail", strings[row.detail]));
  const heading = element(opens ? "summary" : "div", "heading", element("span", "badge", label), about);
  heading.append(element("span", "place", place(row.path, row.line)));
  const drawn = element(opens ? "details" : "div", `row ${label} ${isFinding ? "finding" : ""}`, heading);
  drawn.addEventListener("toggle", () => drawn.append(...drawDetails(row)), { once: true });
  drawn.open = isFinding && state.matches.indexOf(row) < OPEN_AT_FIRST;
  return drawn;
}

function showMore() {
  const rows = byId("rows");
  rows.append(...state.matches.slice(rows.children.length, rows.children.length + PAGE_SIZE).map(drawRow));
  byId("more").hidden = rows.children.length === state.matches.length;
}

function searchText(row) {
  const words = [strings[row.name], strings[row.detail], place(row.path, row.line), ...remarks(row)];
  words.push(...(row.members ?? []).map((name) => strings[name]));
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
  byId("verdicts").querySelector(`.${verdict}`)?.focus();
}

function zoom(path) {
  state.within = path;
  drawMap();
  update();
}

function drawMap() {
  const parts = state.within.split("/").filter(Boolean);
  const link = (label, depth) => button("", label, false, () => zoom(parts.slice(0, depth).join("/")));
  const trail = parts.flatMap((part, index) => [" / ", link(part, index + 1)]);
  byId("trail").replaceChildren("Lines of functions, by verdict, in ", link("the whole tree", 0), ...trail);
  drawTreemap(byId("map"), parts.reduce((node, part) => node.children.get(part) ?? node, tree), zoom);
}

// The view lives in the address, so that a reload or a link brings it back.
function remember() {
  const kept = { view: state.view, q: byId("search").value, verdicts: [...state.verdicts].join(), in: state.within };
  history.replaceState(null, "", `#${new URLSearchParams(Object.entries(kept).filter(([, value]) => value))}`);
}

function restore() {
  const kept = new URLSearchParams(location.hash.slice(1));
  state.view = Object.hasOwn(views, kept.get("view")) ? kept.get("view") : "Findings";
  state.verdicts = new Set(kept.get("verdicts")?.split(",").filter((each) => FILTERS.includes(each)));
  byId("search").value = kept.get("q") ?? "";
  zoom(kept.get("in") ?? "");
}

function update() {
  const words = byId("search").value.toLowerCase().split(/\s+/);
  const isWithin = (row) => !state.within || `${strings[row.path]}/`.startsWith(`${state.within}/`);
  const fits = (row) => isWithin(row) && words.every((word) => searchText(row).includes(word));
  const everywhere = Object.fromEntries(Object.entries(views).map(([view, rows]) => [view, rows.filter(fits)]));
  const [all, found] = [views[state.view], everywhere[state.view]];
  const hasVerdicts = all.some((row) => row.verdict);
  state.matches = hasVerdicts && state.verdicts.size ? found.filter((row) => state.verdicts.has(row.verdict)) : found;

  const listed = Object.keys(views).filter((view, index) => index < 3 || views[view].length);
  const tab = (view) => button("", `${view} ${everywhere[view].length}`, view === state.view, () => choose(view));
  byId("views").replaceChildren(...listed.map(tab));
  const present = FILTERS.filter((each) => state.verdicts.has(each) || all.some((row) => row.verdict === each));
  byId("verdicts").replaceChildren(
    ...(hasVerdicts ? present : []).map((verdict) => {
      const label = `${verdict} ${found.filter((row) => row.verdict === verdict).length}`;
      return button(verdict, label, state.verdicts.has(verdict), () => toggle(verdict));
    }),
  );
  const name = state.view.toLowerCase();
  byId("count").textContent = all.length ? `${state.matches.length} of ${all.length} ${name}.` : `There are no ${name}.`;
  byId("rows").replaceChildren();
  showMore();
  remember();
  return everywhere;
}

function search() {
  const everywhere = update();
  const elsewhere = Object.keys(views).find((view) => everywhere[view].length);
  if (elsewhere && byId("search").value && !everywhere[state.view].length) {
    state.view = elsewhere;
    update();
  }
}

byId("summary").append(...summary.map((sentence) => element("p", "", sentence)));
byId("search").addEventListener("input", search);
addEventListener("hashchange", restore);
addEventListener("resize", drawMap);
byId("more").addEventListener("click", showMore);
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== byId("search")) {
    event.preventDefault();
    byId("search").focus();
  }
});
restore();
