// The conversation, which lives in this tab alone. It talks to /v1/chat/completions like any other client.

const byId = (id) => document.getElementById(id);
let turns = [];
let running = null; // the AbortController of the answer that is being written

function showProblem(message) {
  byId("problem").textContent = message;
  byId("problem").hidden = !message;
}

function showLock(isLocked) {
  byId("unlock").hidden = !isLocked;
  byId("composer").hidden = isLocked;
  byId(isLocked ? "key" : "message").focus();
}

function setRunning(controller) {
  running = controller;
  byId("send").hidden = Boolean(controller);
  byId("stop").hidden = !controller;
  byId("log").ariaBusy = String(Boolean(controller));
}

// Paths are relative, so the page also works under a proxy's prefix.
async function ask(path, options = {}) {
  const key = sessionStorage.getItem("key");
  const headers = { "Content-Type": "application/json" };
  // A header holds bytes, so the key goes as its UTF-8.
  if (key) headers.Authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}`;
  const response = await fetch(path, { ...options, headers });
  if (response.ok) return response;
  if (response.status === 401) {
    sessionStorage.removeItem("key");
    showLock(true);
    throw new Error(key ? "That key was refused." : "");
  }
  const body = await response.json().catch(() => null);
  throw new Error(body?.error?.message ?? `The server answered with status ${response.status}.`);
}

function explain(error) {
  showProblem(error instanceof TypeError ? "The server cannot be reached." : error.message);
}

async function connect() {
  try {
    const { data } = await (await ask("v1/models")).json();
    byId("model").textContent = byId("model").title = data[0].id;
    showProblem("");
    showLock(false);
  } catch (error) {
    explain(error);
  }
}

async function* chunksOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const frames = (unread + piece.value).split("\n\n");
    unread = frames.pop();
    for (const frame of frames.filter((each) => each.startsWith("data: "))) {
      if (frame === "data: [DONE]") return;
      const chunk = JSON.parse(frame.slice("data: ".length));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
  throw new Error("The answer was cut off.");
}

class AnswerView {
  content = "";
  reasoning = "";
  ending = "";
  #first = null;
  #last = null;
  #isDrawPending = false;
  #thought = element("div");
  #thinking = element("details", [element("summary", ["Reasoning"]), this.#thought], { hidden: true });
  #answer = element("div", [], { className: "answer" });
  #stats = element("div", ["Reading…"], { className: "stats" });
  node = element("article", [this.#thinking, this.#answer, this.#stats], { className: "assistant" });

  add({ choices: [choice], usage }) {
    if (!choice) return;
    this.content += choice.delta.content ?? "";
    this.reasoning += choice.delta.reasoning ?? "";
    if (choice.finish_reason === "length") this.ending = "reached the token limit";
    this.#last = { tokens: usage.completion_tokens, at: performance.now() };
    this.#first ??= this.#last;
    if (!this.#isDrawPending) requestAnimationFrame(() => this.draw());
    this.#isDrawPending = true;
  }

  draw() {
    this.#isDrawPending = false;
    const scroller = byId("scroller");
    const isAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
    this.#thinking.hidden = !this.reasoning;
    if (!this.#answer.hasChildNodes()) this.#thinking.open = !this.content;
    this.#thought.textContent = this.reasoning;
    this.#answer.replaceChildren(...renderMarkdown(this.content));
    this.#stats.textContent = [...this.#figures(), this.ending].filter(Boolean).join(" · ");
    if (isAtEnd) scroller.scrollTop = scroller.scrollHeight;
  }

  // The speed counts from the first token, so it leaves out the wait for the prompt.
  #figures() {
    if (!this.#last) return [];
    const { tokens, at } = this.#last;
    const speed = (1000 * (tokens - this.#first.tokens)) / (at - this.#first.at);
    const count = `${tokens} ${tokens === 1 ? "token" : "tokens"}`;
    return speed > 0 && Number.isFinite(speed) ? [count, `${speed.toFixed(1)} tokens/s`] : [count];
  }
}

function requestFor(messages) {
  const system = byId("system").value.trim();
  const numberIn = (id) => (byId(id).value === "" ? null : Number(byId(id).value));
  return JSON.stringify({
    messages: system ? [{ role: "system", content: system }, ...messages] : messages,
    temperature: numberIn("temperature"),
    max_tokens: numberIn("max-tokens"),
    stream: true,
    stream_options: { include_usage: true, continuous_usage_stats: true },
  });
}

async function send(text) {
  const conversation = turns;
  const question = { role: "user", content: text };
  const bubble = element("article", [text], { className: "user" });
  const view = new AnswerView();
  byId("log").append(bubble, view.node);
  byId("scroller").scrollTop = byId("scroller").scrollHeight;
  byId("message").value = "";
  showProblem("");
  setRunning(new AbortController());
  try {
    const options = { method: "POST", body: requestFor([...conversation, question]), signal: running.signal };
    for await (const chunk of chunksOf(await ask("v1/chat/completions", options))) view.add(chunk);
  } catch (error) {
    view.ending = running.signal.aborted ? "stopped" : "failed";
    if (!running.signal.aborted) explain(error);
  }
  setRunning(null);
  view.draw();
  if (view.ending === "failed" && !view.content && !view.reasoning) {
    // Nothing came of it, so the question goes back to be edited or sent again.
    bubble.remove();
    view.node.remove();
    byId("message").value ||= text;
  } else {
    conversation.push(question, { role: "assistant", content: view.content });
  }
}

byId("composer").addEventListener("submit", (event) => {
  event.preventDefault();
  const text = byId("message").value;
  if (text.trim() && !running) send(text);
  byId("message").focus();
});
byId("message").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  byId("composer").requestSubmit();
});
byId("stop").addEventListener("click", () => {
  running?.abort();
  byId("message").focus();
});
byId("clear").addEventListener("click", () => {
  running?.abort();
  turns = [];
  byId("log").replaceChildren();
  showProblem("");
  byId("message").focus();
});

function showSettings(isShown) {
  byId("settings").hidden = !isShown;
  byId("show-settings").ariaExpanded = String(isShown);
}
byId("show-settings").addEventListener("click", () => showSettings(byId("settings").hidden));
byId("settings").addEventListener("invalid", () => showSettings(true), true);
byId("unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("key", byId("key").value.trim());
  byId("key").value = "";
  connect();
});
connect();
