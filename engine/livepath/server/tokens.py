"""The routes that need the tokenizer but not the model."""

from typing import ClassVar

from pydantic import Field, StrictInt

from livepath.errors import RequestError
from livepath.inputs.processor import InputProcessor
from livepath.server.dialects.base import Body, FailFastList
from livepath.server.dialects.chat import ConversationFields, Message
from livepath.server.dialects.messages import CountBody
from livepath.server.dialects.synonyms import Fields
from livepath.server.dialects.unsupported import UNSUPPORTED, Unsupported
from livepath.server.wire import Json

_MAX_DECODED_TOKENS = 1 << 20
_MAX_DECODED_BYTES = 32 << 20


class TokenizeBody(ConversationFields):
    """Either `prompt`, or `messages` with the other fields of a chat."""

    prompt: str | None = None
    messages: FailFastList[Message] = Field(default_factory=list)
    return_token_strs: bool = False

    unsupported: ClassVar[Unsupported] = {
        **{
            name: UNSUPPORTED[name]
            for name in ("system", "instructions", "functions", "truncate_prompt_tokens")
        },
        "parse_special": (True,),
    }

    @classmethod
    def read_synonyms(cls, fields: Fields) -> None:
        super().read_synonyms(fields)
        fields.give("add_special_tokens", fields.data.get("add_special"), "add_special")


class DetokenizeBody(Body):
    tokens: FailFastList[StrictInt]
    skip_special_tokens: bool = False


def tokenize(body: TokenizeBody, processor: InputProcessor) -> Json:
    if (body.prompt is None) == (not body.messages):
        raise RequestError("Give either prompt or messages.", "prompt")
    if body.prompt is None:
        tokens = processor.chat_prompt(body.conversation(), count_only=True).token_ids
    else:
        tokens = processor.text_prompt(
            body.prompt, body.add_special_tokens is not False, count_only=True
        ).token_ids
    names = list(map(processor.tokenizer.token_text, tokens)) if body.return_token_strs else None
    return {
        "tokens": tokens,
        "count": len(tokens),
        "max_model_len": processor.max_model_len,
        "token_strs": names,
    }


def detokenize(body: DetokenizeBody, processor: InputProcessor) -> Json:
    most = max(_MAX_DECODED_TOKENS, processor.max_model_len)
    if len(body.tokens) > most:
        raise RequestError(f"tokens may hold at most {most} ids.", "tokens")
    if not 0 <= min(body.tokens, default=0) <= max(body.tokens, default=0) < processor.vocab_size:
        raise RequestError(
            f"tokens has an id outside the vocabulary of 0 to {processor.vocab_size - 1}.", "tokens"
        )
    if sum(len(processor.tokenizer.token_bytes(token)) for token in body.tokens) > _MAX_DECODED_BYTES:
        raise RequestError(f"tokens may stand for at most {_MAX_DECODED_BYTES} bytes of text.", "tokens")
    return {"prompt": processor.tokenizer.decode(body.tokens, body.skip_special_tokens)}


def count_tokens(body: CountBody, processor: InputProcessor) -> Json:
    return {"input_tokens": len(processor.chat_prompt(body.conversation(), count_only=True).token_ids)}


def tokenizer_info(processor: InputProcessor) -> Json:
    return {
        **processor.special_tokens,
        "chat_template": processor.chat_template and processor.chat_template.source,
        "model_max_length": processor.max_model_len,
        "vocab_size": processor.vocab_size,
    }
