"""The fields for the chat template, which every route that takes a conversation has."""

from collections.abc import Mapping, Sequence

from pydantic import Field

from livepath.inputs.chat_template import Conversation
from livepath.inputs.messages import Message
from livepath.server.dialects.base import Body, FailFastList
from livepath.server.dialects.synonyms import Fields, read_reasoning
from livepath.server.wire import Json


class TemplateFields(Body):
    parallel_tool_calls: bool = True
    reasoning_effort: str | None = None
    enable_thinking: bool | None = None
    verbosity: str | None = Field(None, description="A variable for the chat template.")
    chat_template_kwargs: Json = Field({}, description="Variables for the chat template.")
    documents: FailFastList[Json] | None = Field(
        None, description="For templates that answer from documents."
    )
    mm_processor_kwargs: Json = Field({}, description="Options that set how finely images are read.")
    add_generation_prompt: bool = True
    continue_final_message: bool = False
    add_special_tokens: bool | None = Field(
        None,
        description="Whether the tokenizer adds its BOS. Unset, it does so only where there is no template.",
    )

    @classmethod
    def read_synonyms(cls, fields: Fields) -> None:
        super().read_synonyms(fields)
        read_reasoning(fields)
        fields.give("verbosity", fields.object("text").get("verbosity"), "text.verbosity")

    def templated(
        self, messages: Sequence[Message], tools: list[Json], tool_choice: str | Mapping[str, object] | None
    ) -> Conversation:
        thinks = self.enable_thinking
        variables = {"enable_thinking": thinks, "thinking": thinks, "verbosity": self.verbosity}
        documents = {"documents": self.documents} if self.documents else {}
        return Conversation(
            messages=messages,
            tools=tools,
            tool_choice=tool_choice,
            parallel_tool_calls=self.parallel_tool_calls,
            reasoning_effort=self.reasoning_effort,
            variables=variables | self.chat_template_kwargs | documents,
            add_generation_prompt=self.add_generation_prompt,
            continue_final_message=self.continue_final_message,
            add_special_tokens=bool(self.add_special_tokens),
            image_options=self.mm_processor_kwargs,
        )
