// What the browser keeps: chats, drafts and settings. Each has its own entry, so tabs do not undo each other.

// Servers under different paths of one proxy share an origin, and so its storage.
const STORAGE_PREFIX = `livepath:${location.pathname}:`;
const STORAGE_FAILED =
  "The browser's storage is full or turned off, so changes will be lost on reload. Deleting old chats makes room.";

function load(name, area = "localStorage") {
  try {
    return JSON.parse(window[area].getItem(STORAGE_PREFIX + name));
  } catch {
    return null;
  }
}

// An empty value removes the entry.
function save(name, value, area = "localStorage") {
  try {
    if (value) window[area].setItem(STORAGE_PREFIX + name, JSON.stringify(value));
    else window[area].removeItem(STORAGE_PREFIX + name);
  } catch {
    showProblem(STORAGE_FAILED);
  }
}

function newChat() {
  const id = crypto.getRandomValues(new Uint32Array(2)).join("-");
  // The model is not sent the first `skipped` turns, once the user has allowed that.
  return { id, turns: [], skipped: 0, maySkip: false, changedAt: Date.now() };
}

function loadChat(id) {
  const chat = load(`chat:${id}`);
  const isTurn = (turn) => [turn?.question, turn?.answer, turn?.reasoning].every((text) => typeof text === "string");
  return chat?.id === id && Array.isArray(chat.turns) && chat.turns.length && chat.turns.every(isTurn) ? chat : null;
}

// The id of the chat that a key of the storage holds, if it holds one.
function chatIdOf(key) {
  const start = `${STORAGE_PREFIX}chat:`;
  return key?.startsWith(start) ? key.slice(start.length) : null;
}

function loadChats() {
  try {
    const chats = Object.keys(localStorage).map(chatIdOf).filter(Boolean).map(loadChat);
    return new Map(chats.filter(Boolean).map((chat) => [chat.id, chat]));
  } catch {
    return new Map();
  }
}

