"""A request is answered by the model that was loaded, or it fails, whatever happens to the files."""

import os
import shutil

import httpx
import numpy as np
import pytest

from livepath.errors import GenerationError, ModelError
from livepath.experts import files, layer
from tests.engine.checkpoints import copy_with_weights
from tests.engine.experts.probes import answers, streamed
from tests.engine.gguf_files import written
from tests.engine.probes import announced_url, open_llm, starting
from tests.engine.server.talking import ROUTES, saying


@pytest.fixture(scope="module")
def models(moe, tmp_path_factory):
    """For each format, a model's file and another's of the same size."""
    place = tmp_path_factory.mktemp("models")
    folders = [
        copy_with_weights(moe, place / "one", lambda weights: None),
        copy_with_weights(moe, place / "two", lambda weights: [each.neg_() for each in weights.values()]),
    ]
    return {
        "safetensors": [folder / "model.safetensors" for folder in folders],
        "gguf": [written(folder, folder / "model.gguf", "q8_0") for folder in folders],
    }


@pytest.fixture(params=["safetensors", "gguf"])
def copies(request, models, moe, tmp_path, monkeypatch):
    """The name to load, its file, and the other model's. Samples cover little of them, as of a real model."""
    monkeypatch.setattr(files, "_SAMPLES", 8)
    own, other = models[request.param]
    file = shutil.copy(own, shutil.copytree(moe, tmp_path / "model") / own.name)
    return file if request.param == "gguf" else file.parent, file, shutil.copy(other, tmp_path / "other")


@pytest.mark.parametrize("how", ["copied over", "with its time kept", "one byte"])
def test_writing_into_the_file_fails_requests(copies, how):
    model, file, other = copies
    llm, before = streamed(model), file.stat()
    assert other.stat().st_size == before.st_size
    answers(llm)
    if how == "one byte":
        with file.open("rb+") as opened:
            opened.seek(-1, os.SEEK_END)
            opened.write(b"x")
    else:
        shutil.copyfile(other, file)
    if how == "with its time kept":
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    for _ in range(2):
        with pytest.raises(GenerationError, match=f"{file}: the file has changed since the model was loaded"):
            answers(llm)


def test_chmod_and_renaming_another_file_over_it_change_nothing(copies):
    model, file, other = copies
    expected, llm = answers(streamed(model)), streamed(model)
    file.chmod(0o400)
    os.replace(other, file)
    assert np.array_equal(answers(llm), expected)


def test_a_file_that_is_replaced_while_the_model_loads_is_refused(copies, monkeypatch):
    model, file, other = copies
    divide = layer.divide_budget
    monkeypatch.setattr(layer, "divide_budget", lambda *given: [os.replace(other, file), divide(*given)][1])
    with pytest.raises(ModelError, match="changed while the model was loading"):
        open_llm(model, expert_cache="3MiB")


def test_no_client_is_shown_the_path_of_a_changed_file(moe, models, tmp_path):
    folder = shutil.copytree(moe, tmp_path / "private folder")
    flags = ["--expert-cache=3MiB", "--served-model-name=m", "--port=0", "--threads=1"]
    with starting("serve", folder, *flags) as (process, read_log):
        url = announced_url(process, read_log)
        shutil.copyfile(models["safetensors"][1], folder / "model.safetensors")
        for route in ROUTES:
            for stream in (False, True):
                response = httpx.post(url + route, json=saying(route, "Hello", 4, stream=stream), timeout=60)
                assert response.status_code == (200 if stream else 500)
                assert (
                    "of model.safetensors: the file has" in response.text and "private" not in response.text
                )
        assert f"{folder}/model.safetensors: the file has" in read_log()
