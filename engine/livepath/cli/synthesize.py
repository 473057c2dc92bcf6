"""`livepath synthesize MODEL --lyrics TEXT --description TEXT -o FILE.wav`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, BinaryIO

import click
from tqdm import tqdm

from livepath.cli.command import Command
from livepath.cli.options import options_for
from livepath.cli.output_file import check_output, opened
from livepath.cli.saved_text import decoded
from livepath.config import SpeechSettings
from livepath.music.request import MusicRequest

if TYPE_CHECKING:
    from livepath.music.song import Progress


@click.command(cls=Command)
@click.argument("model")
@click.option("--lyrics", help="Lyrics to sing. Tags such as [verse] go on lines of their own.")
@click.option("--lyrics-file", type=click.File("rb"), help="A file of lyrics; - is stdin.")
@click.option("--description", "--prompt", required=True, help="Genre, mood, voice and instruments.")
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(dir_okay=False, writable=True, allow_dash=True),
    help="The WAV file to write; - is stdout.",
)
@click.option(
    "--audio-duration",
    "--duration",
    default=MusicRequest.audio_duration,
    help="Longest song, in seconds. It may end sooner.",
)
@click.option(
    "--num-inference-steps",
    "--steps",
    default=MusicRequest.num_inference_steps,
    help="Diffusion steps for each window of audio.",
)
@click.option("--guidance-scale", default=MusicRequest.guidance_scale, help="Classifier-free guidance scale.")
@click.option(
    "--seed", type=int, help="Random seed. The same seed gives the same song.  [default: a random one]"
)
@click.option("--profile", is_flag=True, help="Report the time spent in each stage.")
@options_for(SpeechSettings)
def synthesize(
    model: str,
    lyrics: str | None,
    lyrics_file: BinaryIO | None,
    description: str,
    output: str,
    audio_duration: float,
    num_inference_steps: int,
    guidance_scale: float,
    seed: int | None,
    profile: bool,
    **settings: Any,
) -> None:
    """Compose and sing a song with MODEL, a MiniMax-Music3 folder or Hub name."""
    if (lyrics is None) == (lyrics_file is None):
        raise click.UsageError("Give one of --lyrics and --lyrics-file.")
    words = _read(lyrics_file) if lyrics_file else lyrics or ""
    request = MusicRequest(words, description, audio_duration, num_inference_steps, guidance_scale, seed)
    SpeechSettings(**settings)
    check_output(lyrics_file, output)
    from livepath.music.synthesizer import Synthesizer

    synthesizer = Synthesizer(model, **settings)
    with _progress_bars() as show:
        song = synthesizer.synthesize(**vars(request), on_progress=show)
    with opened(output) as file:
        file.write(song.wav())
    click.echo(f"Wrote {output}: {song.seconds:.2f} seconds, seed {song.seed}", err=True)
    if profile:
        click.echo(synthesizer.profile.report(), err=output == "-")


def _read(file: BinaryIO) -> str:
    try:
        return decoded(file.read(1 << 20))  # more is too long in any encoding
    except UnicodeDecodeError as error:
        raise click.ClickException(f"{file.name} is not a text file.") from error


@contextmanager
def _progress_bars() -> Iterator[Callable[["Progress"], None]]:
    bars: dict[str, tqdm[Any]] = {}

    def close() -> None:
        for bar in bars.values():
            bar.close()

    def show(progress: "Progress") -> None:
        if progress.stage not in bars:
            close()
            # A log gets a line now and then, where a terminal gets a moving bar.
            interval = 0.1 if sys.stderr.isatty() else 10
            bars[progress.stage] = tqdm(
                desc=progress.stage.title(), total=progress.total, mininterval=interval
            )
        bars[progress.stage].update(progress.done - bars[progress.stage].n)

    try:
        yield show
    finally:
        close()
