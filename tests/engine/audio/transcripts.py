"""What transformers hears in the clips, with Whisper's real weights."""

import json
from pathlib import Path

from tests.engine.audio.clips import GERMAN, SENTENCE, STORY, at_16_khz, spoken
from tests.engine.checkpoints import kept

WHISPER = "openai/whisper-tiny"
PROMPT = "Timetables, in capitals: THE TRAIN"


def _transcribe_with_transformers(folder):
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    model, processor = (
        WhisperForConditionalGeneration.from_pretrained(WHISPER),
        WhisperProcessor.from_pretrained(WHISPER),
    )

    def generate(audio, is_long=False, **options):
        whole = {"truncation": False, "padding": "longest"} if is_long else {}
        inputs = processor(at_16_khz(audio), sampling_rate=16_000, return_tensors="pt", **whole)
        return model.generate(**inputs, **options)

    def text(token_ids):
        return processor.decode(token_ids, skip_special_tokens=True)

    story = generate(spoken(STORY), is_long=True, language="en", return_timestamps=True, return_segments=True)
    transcripts = {
        "sentence": text(generate(spoken(SENTENCE), language="en")[0]),
        "prompted": text(generate(spoken(SENTENCE), prompt_ids=processor.get_prompt_ids(PROMPT, "pt"))[0]),
        "german": text(generate(spoken(GERMAN, "de"))[0]),
        "translated": text(generate(spoken(GERMAN, "de"), task="translate", language="de")[0]),
        "story": text(story["sequences"][0]),
    }
    times = [[float(segment["start"]), float(segment["end"])] for segment in story["segments"][0]]
    expected = {name: each.strip() for name, each in transcripts.items()} | {"times": times}
    (folder / "expected.json").write_text(json.dumps(expected))


def reference_transcripts():
    clips = [spoken(SENTENCE), spoken(GERMAN, "de"), spoken(STORY)]
    return json.loads(
        (kept(_transcribe_with_transformers, Path(__file__), clips) / "expected.json").read_text()
    )
