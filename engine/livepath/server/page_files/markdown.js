// Markdown as DOM nodes. A model's text only ever becomes text nodes and checked links, never HTML.
//
// It is stricter than CommonMark, because a mark that is shown does less harm than one that is wrongly taken
// away: `2**3 and 2**4`, `src/*/a`, formulas and every backslash stay as the model wrote them.

const DEEPEST = 12;
const FENCE = /^(\s*)(`{3,}(?!.*`)|~{3,})(.*)/;
const FORMULA = /^\s*(\$\$|\\\[)\s*$/;
const HEADING = /^ {0,3}(#{1,6})\s+(.*)/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}>(?: |$)/;
const ITEM = /^( *)(?:[-*+]|(\d{1,9})[.)]) +/;
const UNDER_HEADER = /^(?=.*\|)(?=.*-)[-:| ]+$/;
const CELL = /(?:\\.|`[^`]{1,1000}`|[^|])*/y;

// Emphasis begins before a word and ends after one. Chinese and Japanese have no spaces to show where that is.
const UNSPACED = String.raw`\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Hangul}\u3000-\u303f\uff00-\uffef`;
const OPENS = String.raw`(?<=^|[\s("'“‘«—–${UNSPACED}])`;
const CLOSES = String.raw`(?<![\s\\(/])`;
const CLOSED = String.raw`(?=$|[\s)"'”’»—–,;:!?\-${UNSPACED}]|\.(?!\w))`;
const emphasis = (name, mark, inside) =>
  String.raw`${OPENS}${mark}(?![\s,)/]|\.\w)(?<${name}>${inside})${CLOSES}${mark}${CLOSED}`;
// Each span has a longest length, so that a run of unclosed marks cannot freeze the page.
const SPAN = new RegExp(
  [
    /(?<![\\`])(?<ticks>`{1,3})(?<code>[^`][^]{0,1000}?)\k<ticks>/.source,
    /(?<formula>\\\([^]{1,500}?\\\)|\\\[[^]{1,500}?\\\]|\$\$[^$]{1,500}\$\$)/.source,
    /!?\[(?<label>[^[\]]{1,300})\]\((?<target>(?:[^\s()]|\([^\s()]{0,100}\)){1,2000})(?: "[^"]{0,200}")?\)/.source,
    /(?<url>https?:\/\/[^\s<>]{0,2000}[^\s<>.,;:!?)\]'"*_])/.source,
    emphasis("strong", String.raw`\*\*`, "[^]{1,1000}?"),
    emphasis("struck", "~~", "[^~]{1,1000}?"),
    emphasis("starred", String.raw`\*`, String.raw`(?:[^*]|(?<=\s)\*\*|(?<=[^\s*])\*\*(?=[\s*])){1,500}?`),
    // One word between underscores is more often a name in code.
    emphasis("underlined", "_", String.raw`[^_\s]{1,100}\s[^_]{1,500}?`),
  ].join("|"),
  "gu",
);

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
    [FENCE, FORMULA, HEADING, RULE, QUOTE, ITEM].some((pattern) => pattern.test(line)) || startsTable(index);

  while (at < lines.length) {
    const line = lines[at];
    let found;
    if (!line.trim()) {
      at++;
    } else if ((found = FENCE.exec(line))) {
      const [, indent, fence, language] = found;
      at++;
      const code = takeWhile((each) => !(each.trim().startsWith(fence) && /^[`~]+$/.test(each.trim())));
      at++;
      nodes.push(codeBlock(unindented(code, indent.length).join("\n"), language.trim()));
    } else if (FORMULA.test(line)) {
      at++;
      const formula = takeWhile((each) => each.trim() && !/\$\$|\\\]/.test(each));
      nodes.push(element("p", [[line, ...formula, ...lines.slice(at, ++at)].join("\n")]));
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
      if (nodes.at(-1)?.localName !== tag) nodes.push(element(tag));
      at++;
      const rest = takeWhile((each) => !each.trim() || each.search(/\S/) > indent.length + 1);
      const item = [line.slice(marker.length), ...unindented(rest, marker.length)];
      // An item keeps the number that the model gave it, and a plus sign.
      const properties = number ? { value: +number } : { className: marker.includes("+") ? "plus" : "" };
      nodes.at(-1).append(element("li", blocks(item, depth + 1), properties));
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

function codeBlock(code, language) {
  const caption = element("figcaption", [element("span", [language]), copyButton(() => code, "Copy the code")]);
  return element("figure", [caption, element("pre", [element("code", [code])])]);
}

function unindented(lines, width) {
  return lines.map((line) => line.slice(Math.min(width, line.search(/\S|$/))));
}

function row(line, tag, depth) {
  const [inner, cells] = [line.trim().replace(/^\||(?<!\\)\|$/g, ""), []];
  for (CELL.lastIndex = 0; CELL.lastIndex <= inner.length; CELL.lastIndex++) cells.push(CELL.exec(inner)[0]);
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
  const { formula, code, label, target, url, strong, struck, starred, underlined } = found.groups;
  if (formula) return formula;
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

