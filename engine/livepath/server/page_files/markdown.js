// Markdown as DOM nodes. A model's text only ever becomes text nodes and checked links, never HTML.

const DEEPEST = 12;
const FENCE = /^(\s*)(`{3,}(?!.*`)|~{3,})/;
const HEADING = /^ {0,3}(#{1,6})\s+(.*)/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)(?:[-*+]|(\d{1,9})[.)]) +/;
const UNDER_HEADER = /^(?=.*\|)(?=.*-)[-:| ]+$/;
// Each span has a longest length, so that a run of unclosed marks cannot freeze the page.
const SPAN = new RegExp(
  [
    /\\(?<escaped>[!-/:-@[-`{-~])/,
    /(?<ticks>`{1,3})(?<code>[^`][^]{0,1000}?)\k<ticks>/,
    /!?\[(?<label>[^[\]]{1,300})\]\((?<target>(?:[^\s()]|\([^\s()]{0,100}\)){1,2000})(?: "[^"]{0,200}")?\)/,
    /(?<url>https?:\/\/[^\s<>]{0,2000}[^\s<>.,;:!?)\]'"*_])/,
    /\*\*(?<strong>\S(?:[^]{0,1000}?\S)??)\*\*(?!\*)/,
    /~~(?<struck>\S(?:[^]{0,1000}?\S)??)~~/,
    /(?<![\w*])\*(?<starred>[^\s*](?:(?:[^*]|\*\*){0,500}?[^\s*])??)\*(?!\*)/,
    /(?<!\w)_(?<underlined>[^\s_](?:[^_]{0,500}?[^\s_])??)_(?!\w)/,
  ].map((pattern) => pattern.source).join("|"),
  "g",
);

function element(tag, children = [], properties = {}) {
  const node = Object.assign(document.createElement(tag), properties);
  for (const child of children) node.append(child);
  return node;
}

function renderMarkdown(text) {
  return blocks(text.split(/\r?\n/), 0);
}

function blocks(lines, depth) {
  if (depth > DEEPEST) return [element("p", [lines.join("\n")])];
  const nodes = [];
  let at = 0;
  const takeWhile = (belongs) => {
    const start = at;
    while (at < lines.length && belongs(lines[at], at)) at++;
    return lines.slice(start, at);
  };
  const startsTable = (index) => lines[index].includes("|") && UNDER_HEADER.test(lines[index + 1] ?? "");
  const startsBlock = (line, index) =>
    [FENCE, HEADING, RULE, QUOTE, ITEM].some((pattern) => pattern.test(line)) || startsTable(index);

  while (at < lines.length) {
    const line = lines[at];
    let found;
    if (!line.trim()) {
      at++;
    } else if ((found = FENCE.exec(line))) {
      const [, indent, fence] = found;
      at++;
      const code = takeWhile((each) => !(each.trim().startsWith(fence) && /^[`~]+$/.test(each.trim())));
      at++;
      nodes.push(element("pre", [element("code", [unindented(code, indent.length).join("\n")])]));
    } else if ((found = HEADING.exec(line))) {
      at++;
      nodes.push(element(`h${found[1].length}`, spans(found[2], depth)));
    } else if (RULE.test(line)) {
      at++;
      nodes.push(element("hr"));
    } else if (QUOTE.test(line)) {
      const quoted = takeWhile((each) => QUOTE.test(each)).map((each) => each.replace(QUOTE, ""));
      nodes.push(element("blockquote", blocks(quoted, depth + 1)));
    } else if ((found = ITEM.exec(line))) {
      const [marker, indent, number] = found;
      const tag = number ? "ol" : "ul";
      if (nodes.at(-1)?.localName !== tag) nodes.push(element(tag, [], number ? { start: +number } : {}));
      at++;
      const rest = takeWhile((each) => !each.trim() || each.search(/\S/) > indent.length + 1);
      const item = [line.slice(marker.length), ...unindented(rest, marker.length)];
      nodes.at(-1).append(element("li", blocks(item, depth + 1)));
    } else if (startsTable(at)) {
      const [header, , ...rows] = takeWhile((each) => each.includes("|"));
      nodes.push(element("table", [row(header, "th", depth), ...rows.map((each) => row(each, "td", depth))]));
    } else {
      const paragraph = takeWhile((each, index) => each.trim() && !startsBlock(each, index));
      nodes.push(element("p", spans(paragraph.join("\n"), depth)));
    }
  }
  return nodes;
}

function unindented(lines, width) {
  return lines.map((line) => line.slice(Math.min(width, line.search(/\S|$/))));
}

function row(line, tag, depth) {
  const cells = line.trim().replace(/^\||\|$/g, "").split(/(?<!\\)\|/);
  return element("tr", cells.map((cell) => element(tag, spans(cell.trim(), depth))));
}

function spans(text, depth) {
  if (depth > DEEPEST) return [text];
  const nodes = [];
  let end = 0;
  for (const found of text.matchAll(SPAN)) {
    nodes.push(text.slice(end, found.index), span(found, depth + 1));
    end = found.index + found[0].length;
  }
  return [...nodes, text.slice(end)];
}

function span(found, depth) {
  const { escaped, code, label, target, url, strong, struck, starred, underlined } = found.groups;
  if (escaped) return escaped;
  if (code) return element("code", [code]);
  if (strong) return element("strong", spans(strong, depth));
  if (struck) return element("del", spans(struck, depth));
  if (starred || underlined) return element("em", spans(starred ?? underlined, depth));
  // An image becomes a link too: loading it would tell its host what the address holds.
  const href = target ?? url;
  if (!/^(https?:\/\/|mailto:)/i.test(href)) return found[0];
  const children = label ? spans(label, depth) : [url];
  return element("a", children, { href, target: "_blank", rel: "noopener noreferrer" });
}

