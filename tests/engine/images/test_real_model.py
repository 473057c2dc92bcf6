"""The trained SmolVLM, on pictures that are drawn here."""

import pytest
from PIL import Image, ImageDraw, ImageFont

from livepath import LLM, SamplingParams
from tests.engine.images.pictures import user

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
GREEDY = SamplingParams(temperature=0, max_tokens=12)


def sign(words, colour, size=(400, 200)):
    image = Image.new("RGB", size, colour)
    font = ImageFont.load_default(size[1] // 3)
    ImageDraw.Draw(image).text((size[0] / 2, size[1] / 2), words, "white", font, anchor="mm")
    return image


def test_it_reads_a_sign_and_answers_again_without_encoding():
    llm, image = LLM(SMOLVLM, mm_processor_kwargs={"do_image_splitting": False}), sign("HARBOUR", "red")
    questions = ["What does the sign say?", "What colour is the background?"]
    words, colour = (llm.chat([user(image, question)], GREEDY)[0] for question in questions)
    assert "harbour" in words.outputs[0].text.lower() and "red" in colour.outputs[0].text.lower()
    assert colour.num_cached_tokens == 64


@pytest.mark.slow
def test_it_answers_as_transformers_does():
    import transformers

    size, question = {"longest_edge": 1024}, "Describe this image."
    llm = LLM(SMOLVLM, mm_processor_kwargs={"size": size})
    model = transformers.AutoModelForImageTextToText.from_pretrained(SMOLVLM, dtype="float32")
    processor = transformers.AutoProcessor.from_pretrained(SMOLVLM, size=size)
    turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": question}]}
    text = processor.apply_chat_template([turn], add_generation_prompt=True)
    for image in (sign("Platform 9", "navy"), sign("EXIT", "green", (700, 250))):
        inputs = processor(text=text, images=[image], return_tensors="pt")
        (result,) = llm.chat([user(image, question)], GREEDY)
        expected = model.generate(**inputs, do_sample=False, max_new_tokens=GREEDY.max_tokens)[0].tolist()
        assert result.prompt_token_ids + result.outputs[0].token_ids == expected
