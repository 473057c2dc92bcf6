// The page's state, and what its controls do.

const SETTINGS = ["system", "temperature", "max-tokens", "thinking"];
const DOUBLE_CLICK_MS = 500;
const chats = loadChats();
const running = new Map(); // from a chat to the AbortController of the answer that is being written
let models = new Map(); // the cards of those that can chat, by name
let current = null; // the chat that is shown; it joins `chats` with its first question
let lastView = null;
let reconnection = null;

const contextOf = (name) => models.get(name)?.max_model_len ?? Infinity;
const draftName = (chat) => `draft:${chat.turns.length ? chat.id : ""}`;
const readSettings = () => Object.fromEntries(SETTINGS.map((id) => [id, byId(id).value]));

// A Hub name or a path by its last part, unless another model's ends the same way.
function shortName(name) {
  const lastPart = (each) => each?.split("/").findLast(Boolean);
  return [...models.keys()].filter((each) => lastPart(each) === lastPart(name)).length > 1 ? name : lastPart(name);
}

function showProblem(message) {
  byId("problem").textContent = message;
  byId("problem").hidden = !message;
}

function offerUndo(what, undo) {
  const act = () => {
    byId("undo").hidden = true;
    undo();
  };
  byId("undo").replaceChildren(what, button("Undo", act));
  byId("undo").hidden = false;
}

function showChats(isShown) {
  document.body.classList.toggle("shows-chats", isShown);
  byId("show-chats").ariaExpanded = String(isShown);
}

function showSettings(isShown) {
  byId("settings").hidden = !isShown;
  byId("show-settings").ariaExpanded = String(isShown);
}

// Drawing

function drawChats() {
  const item = (chat) => {
    const title = chat.turns[0].question.trim().slice(0, 100) || "An image";
    const open = button(title, () => openChat(chat), { className: "title", title });
    if (chat === current) open.ariaCurrent = "true";
    return element("li", [open, button("×", () => deleteChat(chat), { ariaLabel: "Delete this chat" })]);
  };
  byId("chats").replaceChildren(...[...chats.values()].sort((a, b) => b.changedAt - a.changedAt).map(item));
}

function keepingScroll(draw) {
  const scroller = byId("scroller");
  const [top, isAtEnd] = [scroller.scrollTop, scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40];
  draw();
  scroller.scrollTop = isAtEnd ? scroller.scrollHeight : top;
}

function drawChat() {
  const views = current.turns.map((turn) => new TurnView(current, turn));
  const nodes = views.map((view) => view.node);
  const cut = element("p", ["The model no longer sees what is above this line."], { className: "cut" });
  if (current.skipped) nodes.splice(current.skipped, 0, cut);
  lastView = views.at(-1);
  keepingScroll(() => byId("log").replaceChildren(...nodes));
  const isBusy = running.has(current);
  byId("log").ariaBusy = String(isBusy);
  byId("welcome").hidden = views.length > 0;
  byId("send").hidden = isBusy;
  byId("stop").hidden = !isBusy;
}

function drawModels() {
  const wanted = [byId("model").value, current.turns.at(-1)?.model, load("model")].find((name) => models.has(name));
  const option = ({ id, status }) =>
    element("option", [shortName(id), status.value === "failed" ? " (failed)" : ""], { value: id, title: id });
  const options = [...models.values()].map(option);
  updateChildren(byId("model"), options);
  byId("model").value = wanted ?? [...models.values()].find((card) => card.status.value !== "failed")?.id;
  byId("model").hidden = byId("send").disabled = !models.size;
  drawAttached();
}

function greet(greeting, hint) {
  byId("greeting").textContent = greeting;
  byId("hint").textContent = hint;
}

// Chats

function openChat(chat) {
  current = chat;
  for (const area of ["localStorage", "sessionStorage"]) save("open", chat.id, area);
  if (models.has(chat.turns.at(-1)?.model)) byId("model").value = chat.turns.at(-1).model;
  byId("message").value = load(draftName(chat)) ?? "";
  showChats(false);
  drawChats();
  drawChat();
  byId("scroller").scrollTop = byId("scroller").scrollHeight;
  // On a phone, the keyboard would cover a chat that was opened to be read.
  if (!chat.turns.length || matchMedia("(hover)").matches) byId("message").focus();
}

function keep(chat) {
  chats.set(chat.id, chat);
  save(`chat:${chat.id}`, chat);
}

function deleteChat(chat) {
  const draft = load(draftName(chat));
  running.get(chat)?.abort();
  chats.delete(chat.id);
  save(`chat:${chat.id}`, null);
  save(draftName(chat), null);
  if (chat === current) openChat(newChat());
  else drawChats();
  offerUndo("The chat was deleted.", () => {
    keep(chat);
    save(draftName(chat), draft);
    openChat(chat);
  });
}

// Asking

function canAsk(chat) {
  if (!byId("settings").checkValidity()) {
    showSettings(true);
    return byId("settings").reportValidity();
  }
  return models.size > 0 && !running.has(chat);
}

// Replaces a turn, and all those after it.
function askAgain(chat, turn, question) {
  if (!canAsk(chat)) return;
  const { turns, skipped } = chat;
  const index = turns.indexOf(turn);
  chat.turns = turns.slice(0, index);
  if (skipped > index) chat.skipped = 0;
  const answered = send(question, turn.images);
  if (!turn.answer && turn === turns.at(-1)) return;
  offerUndo(turn === turns.at(-1) ? "The answer was replaced." : "The later turns were removed.", async () => {
    running.get(chat)?.abort();
    await answered;
    keep(Object.assign(chat, { turns, skipped }));
    openChat(chat);
  });
}

async function send(question, images = []) {
  const [chat, controller] = [current, new AbortController()];
  // If the page is closed now, this is how the turn will be found.
  const turn = { question, images, answer: "", reasoning: "", model: byId("model").value, ending: "unfinished" };
  chat.turns.push(turn);
  chat.changedAt = Date.now();
  running.set(chat, controller);
  showProblem("");
  byId("undo").hidden = true;
  keep(chat);
  drawChats();
  drawChat();
  byId("scroller").scrollTop = byId("scroller").scrollHeight;
  // Stop takes the place of Send, where the second half of a double click or tap would land on it.
  byId("stop").disabled = true;
  setTimeout(() => (byId("stop").disabled = false), DOUBLE_CLICK_MS);
  try {
    await streamAnswer(chat, readSettings(), controller.signal, progressOf(chat));
  } catch (error) {
    if (controller.signal.aborted) turn.ending = "stopped";
    else recordFailure(chat, turn, error);
  }
  running.delete(chat);
  if (chats.has(chat.id)) keep(chat);
  if (chat === current) drawChat();
  if (models.size > 1) connect(); // other models may have been loaded or unloaded
}

// A function to call on each token. It draws once a frame, and saves every few seconds.
function progressOf(chat) {
  let [isDrawPending, savedAt] = [false, Date.now()];
  const draw = () => {
    isDrawPending = false;
    if (chat === current) keepingScroll(() => lastView.draw());
  };
  return () => {
    if (!isDrawPending) requestAnimationFrame(draw);
    isDrawPending = true;
    if (Date.now() - savedAt > 3000 && chats.has(chat.id)) {
      savedAt = Date.now();
      keep(chat);
    }
  };
}

function recordFailure(chat, turn, error) {
  turn.error = explanationOf(error);
  if (!turn.answer) turn.ending = "";
  if (error.code === "context_length_exceeded") {
    const context = `the model's context of ${contextOf(turn.model).toLocaleString("en")} tokens`;
    turn.isChatTooLong = !chat.maySkip && historyOf(chat).length > 0;
    turn.error = turn.isChatTooLong
      ? `This chat no longer fits in ${context}.`
      : `This question, with any system prompt, does not fit in ${context}. Edit it to make it shorter.`;
  } else if (error.status === 401 || error.status === 404 || error instanceof TypeError) {
    connect(); // the server may have restarted, with other keys or models
  }
}

// The server

function showLock(isLocked) {
  const wasLocked = !byId("unlock").hidden;
  byId("unlock").hidden = !isLocked;
  byId("composer").hidden = isLocked;
  if (isLocked !== wasLocked) byId(isLocked ? "key" : "message").focus();
}

// Asks for the list of models, and keeps asking while the server is loading or away.
async function connect() {
  clearTimeout(reconnection);
  let problem = "";
  try {
    const { data } = await (await ask("v1/models")).json();
    models = new Map(data.filter((card) => card.capabilities?.includes("chat")).map((card) => [card.id, card]));
    showLock(false);
    if (models.size) greet("What would you like to ask?", "Enter sends, and Shift+Enter starts a new line.");
    else greet("No model here can chat", `This server has ${data.map((card) => card.id).join(", ")}.`);
    drawModels();
  } catch (error) {
    if (error.status === 401) {
      problem = apiKey ? "That key was refused." : "";
      setApiKey(null);
      greet("This server needs its API key", "The key is kept until this tab closes.");
      showLock(true);
    } else {
      const isLoading = error.code === "loading";
      greet(isLoading ? "The model is loading…" : "Waiting for the server…", "You can start writing meanwhile.");
      if (!isLoading || current.turns.length) problem = isLoading ? "The model is loading…" : explanationOf(error);
      reconnection = setTimeout(connect, 1000);
    }
  }
  if (byId("problem").textContent !== STORAGE_FAILED) showProblem(problem);
}

// Controls

submitOnEnter(byId("message"));
byId("message").addEventListener("input", () => save(draftName(current), byId("message").value));
byId("composer").addEventListener("submit", (event) => {
  event.preventDefault();
  const text = byId("message").value;
  byId("message").focus();
  if (!(text.trim() || attached.length) || !canAsk(current)) return;
  if (attached.length && !takesImages(byId("model").value)) return showProblem(TAKES_NO_IMAGES);
  byId("message").value = "";
  save(draftName(current), null);
  send(text, attached.splice(0));
  drawAttached();
});
byId("send").addEventListener("click", (click) => isRepeat(click) && click.preventDefault());
byId("stop").addEventListener("click", (click) => {
  if (!isRepeat(click)) running.get(current)?.abort();
  byId("message").focus();
});
byId("new").addEventListener("click", () => openChat(newChat()));
byId("model").addEventListener("change", () => {
  save("model", byId("model").value);
  drawAttached();
});
byId("show-chats").addEventListener("click", () => showChats(true));
byId("backdrop").addEventListener("click", () => showChats(false));
addEventListener("keydown", (event) => event.key === "Escape" && showChats(false));
byId("show-settings").addEventListener("click", () => showSettings(byId("settings").hidden));
byId("settings").addEventListener("input", () => save("settings", readSettings()));
byId("unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  setApiKey(byId("key").value.trim());
  byId("key").value = "";
  connect();
});

// A reload cuts the answers off, so they are saved as they stand.
addEventListener("pagehide", () => running.forEach((_, chat) => chats.has(chat.id) && keep(chat)));

function restoreSettings() {
  const settings = load("settings");
  for (const id of SETTINGS) byId(id).value = settings?.[id] ?? "";
}

// Another tab has changed something.
addEventListener("storage", ({ key }) => {
  if (key === `${STORAGE_PREFIX}settings`) restoreSettings();
  const id = chatIdOf(key);
  if (!id || running.has(chats.get(id))) return;
  const stored = loadChat(id);
  if (stored) chats.set(id, Object.assign(id === current.id ? current : (chats.get(id) ?? {}), stored));
  else chats.delete(id);
  if (id === current.id && !stored) return openChat(newChat());
  drawChats();
  if (id === current.id) drawChat();
});

restoreSettings();
openChat(chats.get(load("open", "sessionStorage") ?? load("open")) ?? newChat());
connect();
