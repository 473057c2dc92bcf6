// One question and its answer, as they are shown.

const ENDINGS = {
  length: "reached the token limit",
  context: "filled the model's context",
  stopped: "stopped",
  unfinished: "interrupted",
};

class TurnView {
  #chat;
  #turn;
  #thought = element("div");
  #thinking = element("details", [element("summary", ["Reasoning"]), this.#thought]);
  #answer = element("div", [], { className: "answer" });
  #stats = element("span", [], { className: "stats" });
  node = element("section", [], { className: "turn" });

  constructor(chat, turn) {
    this.#chat = chat;
    this.#turn = turn;
    const isBusy = running.has(chat);
    const edit = isBusy ? [] : [button("Edit", () => this.#edit(question))];
    const question = element("div", [
      element("div", (turn.images ?? []).map(pictureOf), { className: "images", hidden: !turn.images?.length }),
      element("article", [turn.question], { className: "user" }),
      element("div", [copyButton(() => turn.question, "Copy the question"), ...edit], { className: "actions own" }),
    ]);
    const actions = [
      ...(turn.answer && !this.#isRunning ? [copyButton(() => turn.answer, "Copy the answer")] : []),
      ...(isBusy ? [] : [button("Retry", () => askAgain(chat, turn, turn.question))]),
    ];
    const footer = element("div", [...actions, this.#stats], { className: "actions" });
    const parts = [this.#thinking, this.#answer, ...(turn.error ? [this.#failure()] : []), footer];
    this.node.append(question, element("article", parts, { className: "assistant" }));
    this.draw();
  }

  get #isRunning() {
    return running.has(this.#chat) && this.#turn === this.#chat.turns.at(-1);
  }

  draw() {
    const { answer, reasoning, tokens, speed, ending, model } = this.#turn;
    this.#thinking.hidden = !reasoning;
    // It is open while the model thinks, and closes once as the answer begins.
    if (!this.#answer.hasChildNodes() && (answer || !this.#thought.textContent)) this.#thinking.open = !answer;
    if (this.#thought.textContent !== reasoning) this.#thought.textContent = reasoning;
    updateChildren(this.#answer, renderMarkdown(answer));
    const wait = models.get(model)?.status.value === "loaded" ? "Reading…" : "Loading the model…";
    const facts = [
      models.size > 1 && shortName(model),
      tokens && `${tokens} ${tokens === 1 ? "token" : "tokens"}`,
      speed > 0 && Number.isFinite(speed) && `${speed.toFixed(1)} tokens/s`,
      this.#isRunning ? !tokens && wait : ENDINGS[ending],
    ];
    this.#stats.textContent = facts.filter(Boolean).join(" · ");
    this.#stats.classList.toggle("waiting", this.#isRunning && !tokens);
  }

  #failure() {
    const [chat, turn] = [this.#chat, this.#turn];
    const box = element("div", [element("p", [turn.error], { role: "alert" })], { className: "failure" });
    if (turn.isChatTooLong && turn === chat.turns.at(-1)) {
      const goOn = () => {
        chat.maySkip = true;
        askAgain(chat, turn, turn.question);
      };
      const move = () => {
        openChat(newChat());
        send(turn.question, turn.images);
      };
      box.append(button("Go on without the earliest turns", goOn), button("Ask it in a fresh chat", move));
    }
    return box;
  }

  #edit(question) {
    const text = element("textarea", [], { value: this.#turn.question, ariaLabel: "Your question" });
    const cancel = () => form.replaceWith(question);
    const buttons = [button("Cancel", cancel), element("button", ["Ask again"], { className: "primary" })];
    const form = element("form", [text, element("div", buttons)], { className: "editor" });
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      if (text.value.trim() || this.#turn.images?.length) askAgain(this.#chat, this.#turn, text.value);
    });
    text.addEventListener("keydown", (event) => event.key === "Escape" && cancel());
    submitOnEnter(text);
    question.replaceWith(form);
    text.focus();
  }
}

