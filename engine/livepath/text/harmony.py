"""Harmony, the format of gpt-oss, in which an answer is a series of messages.

A message is `<|start|>assistant` HEADER `<|message|>` BODY `<|end|>`, and the prompt holds the first one's
start. The header names a channel: `analysis` is reasoning, and `final` and `commentary` are content. A call
has a recipient, `to=functions.NAME`, before or after its channel, and its body is the arguments. The last
message ends with `<|return|>`, or with `<|call|>` if it is a call.
"""

from livepath.text.markup import CallFormat, ReasoningFormat

START, CHANNEL, CONSTRAIN = "<|start|>", "<|channel|>", "<|constrain|>"
MESSAGE, END = "<|message|>", "<|end|>"
STOPS = ("<|return|>", "<|call|>")
BODY_ENDS = (END, START, *STOPS)
MARKERS = (CHANNEL, CONSTRAIN, MESSAGE, *BODY_ENDS)
NEXT_MESSAGE = f"{START}assistant"
RECIPIENT, NAMESPACE = "to=", "functions."
# gpt-oss was trained on low, medium and high alone.
NEAREST_EFFORTS = {"none": "low", "minimal": "low", "xhigh": "high", "max": "high"}

_SIGNS = (CHANNEL, MESSAGE, "analysis")
HARMONY_CALLS = CallFormat(
    names=("openai",),
    signs=_SIGNS,
    openers=(),
    start=(f" {RECIPIENT}{NAMESPACE}",),
    after_name=(CHANNEL, "commentary json", MESSAGE),
    between=(END, NEXT_MESSAGE),
    stops=STOPS,
)
HARMONY_REASONING = ReasoningFormat(
    names=("openai_gptoss",), signs=_SIGNS, start=f"{CHANNEL}analysis{MESSAGE}", end=END
)
