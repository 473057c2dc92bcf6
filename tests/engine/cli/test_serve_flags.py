"""How `serve` reads vLLM's command lines and config files."""

import pytest
from click.testing import CliRunner

from livepath.cli.serve import serve


def parsed(line):
    return serve.make_context("serve", line.split()).params


def refusal(*arguments):
    result = CliRunner().invoke(serve, list(map(str, arguments)))
    assert isinstance(result.exception, SystemExit)
    assert result.exit_code != 0
    return result.stderr


@pytest.mark.parametrize(
    "line",
    [
        "M --served-model-name a b --port 1",
        "M --served_model_name a --served-model-name=b --port=1",
        "--served-model-name a b M --port 1",
        "--served-model-name a b --port 1 M",
        "--served-model-name a b --no-enforce-eager --seed -5 -tp 1 --model M --port 1",
        "--port 1 --served-model-name a b -- M",
    ],
)
def test_the_spellings_of_several_values(line):
    assert parsed(line).items() >= {"model": "M", "served_model_name": ("a", "b"), "port": 1}.items()


def test_origins_as_a_json_list_or_as_words():
    for origins in ('["http://a.test","*"]', "http://a.test *"):
        assert parsed(f"M --allowed-origins {origins}")["allowed_origins"] == ("http://a.test", "*")


def test_an_object_key_by_key():
    line = (
        "M --hf_overrides.rope_scaling.type yarn --hf-overrides.rope_scaling.factor=2 --hf-overrides.a False"
    )
    assert parsed(line)["hf_overrides"] == {"rope_scaling": {"type": "yarn", "factor": 2}, "a": False}
    assert "either as JSON" in refusal("M", "--hf-overrides={}", "--hf-overrides.a=1")
    assert "not an object" in refusal("M", "--hf-overrides.a=1", "--hf-overrides.a.b=1")
    assert "No such option" in refusal("M", "--port.a=1")


def test_the_cache_s_type_may_be_named_if_it_is_the_model_s(tmp_path):
    def complaint(name):
        return refusal(tmp_path / "missing", "--port=0", "--kv-cache-dtype", name)

    assert "missing" in complaint("bfloat16")
    assert "only if --dtype is too" in complaint("float16")


def test_the_command_line_wins_over_the_config_file(tmp_path):
    config = tmp_path / "serve.yaml"
    text = "Model: café\nport: 1\nhost:\napi-key: 0123\nserved-model-name: [a, b]\nhf_overrides: {n: 1.5}\n"
    config.write_text(text, encoding="cp1252")
    expected = {
        "model": "café",
        "port": 1,
        "host": "127.0.0.1",
        "api_key": ("0123",),
        "hf_overrides": {"n": 1.5},
    }
    assert parsed(f"--config {config} --served-model-name c d").items() >= expected.items()
    expected |= {"model": "M", "port": 2, "served_model_name": ("c",)}
    assert parsed(f"M --port 2 --served-model-name c --config={config}").items() >= expected.items()


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("port: 1\nprot: 2", "line 2: prot is not a flag"),
        ("port: 1\nport: 2", "line 2: port is given twice"),
        ("port: 1.5", "'1.5' is not a valid integer"),
        ("no-enforce-eager: maybe", "line 1: no-enforce-eager has a value of the wrong kind"),
        ("api-key: {secret: 1}", "line 1: api-key has a value of the wrong kind"),
        ("api-key: #secret", "line 1: api-key is blank"),
        ("api-key: &secret", "line 1: api-key is blank"),
        ("api-key:\n  - a\n  - #secret", "line 1: api-key is blank"),
        ("api-key: [a, null]", "line 1: api-key is blank"),
        ("api-key: ' '", "(--api-key) must be printable text, but it is blank"),
        ("api-key: []", "api-key is an empty list"),
        ("api-key: [[secret]]", "api-key has a value of the wrong kind"),
        ("api-key: off", "api-key is read by YAML as true or false"),
        ("api-key: !ENV secret", "which YAML reads as a tag"),
        ("api-key: *secret", "is not valid YAML"),
        ("api-key: ${secret}", "api-key names a variable"),
        ("api-key: sk-${secret:-a}", "(--api-key) names a variable"),
        ("api-key: secret\nAPI_KEY:", "line 2: api-key is given twice"),
        ("served-model-name: ${NAME}", "served-model-name names a variable"),
        ("allowed-hosts:", "allowed-hosts is blank"),
        (" \n", "is empty"),
        ("- port", "must hold lines such as"),
        ("api-key: secret: 1", "line 1, is not valid YAML"),
        ("hf-overrides: !!python/object:os.PathLike {}", "is not valid YAML"),
        ("\0\1\2\3\4", "is not YAML text"),
    ],
)
def test_a_bad_config_file(tmp_path, text, complaint):
    (tmp_path / "serve.yaml").write_text(text)
    message = refusal(tmp_path / "model", "--config", tmp_path / "serve.yaml")
    assert complaint in message
    assert "secret" not in message


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--api-key", ""], "(--api-key) must be printable text"),
        (["--api-key", "good", " "], "but it is blank"),
        (["--api-key", "$API_KEY"], "names a variable"),
        (["--api-key", "%API_KEY%"], "names a variable"),
        (["--api-key", "--port", "0"], "--api-key has no value before --port"),
        (["--host", ""], "(--host) is blank"),
        (["--config", ""], "--config is blank"),
        (["--config", "a.yaml", "--config", "b.yaml"], "--config is given twice"),
        (["--allowed-origins", "localhost:3000"], "origins such as http://localhost:3000"),
        (["--allowed-origins", '["*"'], "not a JSON list"),
        (["--heartbeat-interval", "nan"], "(--heartbeat-interval) must be a number from"),
        (["--max-num-queued-reqs", "0"], "(--max-num-queued-reqs) must be an integer"),
        (["--config", "absent.yaml"], "Cannot read absent.yaml"),
        (["--api-key"], "requires an argument"),
    ],
)
def test_a_bad_flag(tmp_path, flags, complaint):
    assert complaint in refusal(tmp_path / "model", *flags)


@pytest.mark.parametrize("key", ["", " \t", '""', "${KEY}", "$(KEY)", "{{ key }}"])
def test_a_key_in_the_environment_that_is_no_key(monkeypatch, key):
    monkeypatch.setenv("VLLM_API_KEY", key)
    assert "VLLM_API_KEY" in refusal("M")
    assert parsed("M --api-key pa$$word")["api_key"] == ("pa$$word",)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("models: a", "line 1: models must be a list"),
        ("models: []", "models must be a list"),
        ("models: [a, b]\nmodel: c", "line 2: model is given twice"),
        ("model: c\nmodels: [a, b]", "line 2: models: give either model or models"),
        ("models:\n- a\n- max-model-len: 5", "line 3: an entry of models needs a model"),
        ("models:\n- a\n-", "an entry of models needs a model"),
        ("models:\n- a\n- ${B}", "line 3: the model names a variable"),
        ("models:\n- models: [a]", "an entry of models is for one model"),
        ("models:\n- a\n- {model: b, port: 1}", "line 3: port is for the whole server"),
        ("models:\n- a\n- {model: b, threads: 1}", "threads is for the whole server"),
        ("models:\n- a\n- {model: b, prot: 1}", "line 3: prot is not a flag"),
        ("models:\n- a\n- {model: b, max-model-len: x}", "line 3: max-model-len: 'x' is not a whole number"),
        ("models:\n- a\n- {model: b, max-num-seqs: 0}", "line 3: max_num_seqs (--max-num-seqs) must be"),
        ("model: [a, a]", "Two models are called a"),
        ("models: [a, b]\nserved-model-name: c", "takes one name for each"),
        ("models: [a, b]\nreplicas: 2", "--replicas cannot go with several models"),
        ("models: [a, b]\ntensor-parallel-size: 2", "--tensor-parallel-size cannot go with several models"),
        ("models: [a, b]\ndevice: cuda", "--device cuda cannot go with several models"),
    ],
)
def test_a_bad_list_of_models(tmp_path, text, complaint):
    (tmp_path / "serve.yaml").write_text(text)
    assert complaint in refusal("--config", tmp_path / "serve.yaml")
