// The page talks to /v1/models and /v1/chat/completions like any other client.

let apiKey = load("key", "sessionStorage");

class Refusal extends Error {
  constructor(status, error) {
    super(error?.message ?? `The server answered with status ${status}.`);
    this.status = status;
    this.code = error?.code;
  }
}

function setApiKey(key) {
  apiKey = key;
  save("key", key, "sessionStorage");
}

// Paths are relative, so the page also works under a proxy's prefix.
async function ask(path, options = {}) {
  const headers = { "Content-Type": "application/json" };
  // A header holds bytes, so the key goes as its UTF-8.
  if (apiKey) headers.Authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(apiKey))}`;
  const response = await fetch(path, { ...options, headers });
  if (response.ok) return response;
  throw new Refusal(response.status, (await response.json().catch(() => null))?.error);
}

const explanationOf = (error) => (error instanceof TypeError ? "The server cannot be reached." : error.message);

async function* chunksOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const frames = (unread + piece.value).split("\n\n");
    unread = frames.pop();
    for (const frame of frames.filter((each) => each.startsWith("data: "))) {
      if (frame === "data: [DONE]") return;
      const chunk = JSON.parse(frame.slice("data: ".length));
      if (chunk.error) throw new Refusal(500, chunk.error);
      yield chunk;
    }
  }
  throw new Error("The answer was cut off.");
}

// The turns before the last that the model is sent. A question that got no answer is not among them.
const historyOf = (chat) => chat.turns.slice(chat.skipped, -1).filter((turn) => turn.answer);

// A chat may go on with a model that takes no images, which is then sent only the words.
function contentOf({ question, images }, model) {
  if (!images?.length) return question;
  if (!takesImages(model)) return `[image omitted: this model reads only text]\n${question}`;
  return [...images.map((url) => ({ type: "image_url", image_url: { url } })), { type: "text", text: question }];
}

function requestFor(chat, settings) {
  const turn = chat.turns.at(-1);
  const messages = [
    ...(settings.system.trim() ? [{ role: "system", content: settings.system.trim() }] : []),
    ...historyOf(chat).flatMap((earlier) => [
      { role: "user", content: contentOf(earlier, turn.model) },
      { role: "assistant", content: earlier.answer },
    ]),
    { role: "user", content: contentOf(turn, turn.model) },
  ];
  const number = (text) => (text === "" ? null : Number(text));
  return JSON.stringify({
    model: turn.model,
    messages,
    temperature: number(settings.temperature),
    max_tokens: number(settings["max-tokens"]),
    thinking_token_budget: number(settings.thinking),
    stream: true,
    stream_options: { include_usage: true, continuous_usage_stats: true },
  });
}

// Leaves out the older half of what the model is still sent, so that many more turns hit the prefix cache.
function skipOlderHalf(chat) {
  const history = historyOf(chat);
  chat.skipped = chat.turns.indexOf(history[Math.ceil(history.length / 2) - 1]) + 1;
}

// Writes the answer to a chat's last question into its turn, and calls `onProgress` as it grows.
async function streamAnswer(chat, settings, signal, onProgress) {
  const turn = chat.turns.at(-1);
  const { skipped } = chat;
  let response;
  while (!response) {
    try {
      response = await ask("v1/chat/completions", { method: "POST", body: requestFor(chat, settings), signal });
    } catch (error) {
      if (error.code === "context_length_exceeded" && chat.maySkip && historyOf(chat).length) {
        skipOlderHalf(chat);
      } else {
        chat.skipped = skipped;
        throw error;
      }
    }
  }
  let first = null;
  for await (const { choices, usage } of chunksOf(response)) {
    if (!choices.length) continue;
    const [{ delta, finish_reason }] = choices;
    turn.answer += delta.content ?? "";
    turn.reasoning += delta.reasoning ?? "";
    turn.tokens = usage.completion_tokens;
    // The speed counts from the first token, so it leaves out the wait for the prompt.
    first ??= { tokens: turn.tokens, at: performance.now() };
    turn.speed = (1000 * (turn.tokens - first.tokens)) / (performance.now() - first.at);
    if (finish_reason === "length") turn.ending = usage.total_tokens >= contextOf(turn.model) ? "context" : "length";
    else if (finish_reason) turn.ending = "";
    onProgress();
  }
}

