// Small helpers for the page. The server joins these files into one script, so they share a scope.

const byId = (id) => document.getElementById(id);

function element(tag, children = [], properties = {}) {
  const node = Object.assign(document.createElement(tag), properties);
  for (const child of children) node.append(child);
  return node;
}

// The second click of a double click is ignored, since another button may by then be under the pointer.
const isRepeat = (click) => click.detail > 1;

function button(label, act, properties = {}) {
  const node = element("button", [label], { type: "button", ...properties });
  node.addEventListener("click", (click) => isRepeat(click) || act(node));
  return node;
}

function copyButton(getText, label) {
  const copy = async (node) => {
    node.textContent = (await copyText(getText())) ? "Copied" : "Cannot copy";
    setTimeout(() => (node.textContent = "Copy"), 1500);
  };
  return button("Copy", copy, { ariaLabel: label });
}

async function copyText(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // A page that is served over plain HTTP from another machine has no clipboard API.
    const fill = (event) => {
      event.clipboardData.setData("text/plain", text);
      event.preventDefault();
    };
    document.addEventListener("copy", fill);
    const isCopied = document.execCommand("copy");
    document.removeEventListener("copy", fill);
    return isCopied;
  }
}

// Leaves the nodes that have not changed in place, so that a selection in them outlasts the next token.
function updateChildren(parent, nodes) {
  let same = 0;
  while (same < nodes.length && parent.childNodes[same]?.isEqualNode(nodes[same])) same++;
  while (parent.childNodes.length > same) parent.lastChild.remove();
  for (const node of nodes.slice(same)) parent.append(node);
}

function submitOnEnter(textarea) {
  textarea.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    textarea.form.requestSubmit();
  });
}

