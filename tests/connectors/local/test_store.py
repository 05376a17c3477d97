"""Naming, downloading, converting and caching, against a hub on loopback."""

import asyncio
import json
import shutil

import pytest

from kernlet import ConfigurationError, Kernel, UnavailableError
from kernlet.connectors import LocalChat


async def speaks(model):
    settings = {"max_tokens": 3, "extra": {"ignore_eos": True, "grammar": "root ::= [a-z]+"}}
    result = await Kernel(LocalChat(model)).invoke_prompt("hi", settings=settings)
    return result.usage.output_tokens == 3


def test_making_a_service_fetches_nothing(hub, cache):
    assert LocalChat("toy/model").model_id == "toy/model"
    assert hub.requests == 0
    assert not cache.exists()


async def test_safetensors_are_converted_once_and_then_need_no_network(hub, cache, capfd):
    assert await speaks("toy/model")
    first, asked = capfd.readouterr(), hub.requests
    assert first.out == ""
    assert "100%" in first.err
    assert [file.name for file in cache.rglob("*.*") if file.suffix != ".lock"] == ["model.gguf"]

    assert await speaks("toy/model")
    assert hub.requests == asked
    assert tuple(capfd.readouterr()) == ("", "")


async def test_an_interrupted_download_is_finished_by_the_next_run(hub, cache):
    hub.stall = "model.safetensors"
    service = LocalChat("toy/model")
    loading = asyncio.create_task(service.load())
    assert await asyncio.to_thread(hub.stalled.wait, 30)
    service.close()
    with pytest.raises(UnavailableError, match="ended while it was loading"):
        await loading
    assert not list(cache.rglob("*.gguf"))

    hub.stall = None
    assert await speaks("toy/model")
    assert hub.downloads.count("config.json") == 1
    assert not list(cache.rglob("*.partial"))


async def test_half_a_conversion_is_not_taken_for_the_model(cache, toy_folder):
    assert await speaks(toy_folder)
    (model,) = cache.rglob("*.gguf")
    model.write_bytes(model.read_bytes()[:9000])
    model.parent.rename(model.parent.with_suffix(".partial"))
    assert await speaks(toy_folder)


async def test_two_processes_at_once_download_once(hub):
    assert all(await asyncio.gather(speaks("toy/model"), speaks("toy/model")))
    assert sorted(hub.downloads) == sorted(hub.files)


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("toy/model", "toy-Q4_K_M.gguf"),
        ("toy/model:f16", "toy-F16.gguf"),
        ("toy/model:more/toy-BF16.gguf", "more/toy-BF16.gguf"),
    ],
)
async def test_a_gguf_is_chosen_by_quantisation_or_file(hub, toy, name, file):
    builds = ["toy-Q4_K_M.gguf", "toy-F16.gguf", "more/toy-BF16.gguf", "mmproj-F16.gguf"]
    hub.files = dict.fromkeys(builds, toy.read_bytes())
    assert await speaks(name)
    assert hub.downloads == [file]


async def test_a_missing_quantisation_lists_those_there_are(hub):
    hub.files = {"toy-Q8_0.gguf": b"x"}
    with pytest.raises(ConfigurationError, match=r"Q2_K.*toy-Q8_0\.gguf"):
        await LocalChat("toy/model:Q2_K").load()


async def test_an_unknown_repository_is_named(hub):
    with pytest.raises(ConfigurationError, match="no model 'toy/other'"):
        await LocalChat("toy/other").load()


async def test_a_hub_that_is_down_is_an_outage(hub):
    hub.shutdown()
    hub.socket.close()
    with pytest.raises(UnavailableError, match="'toy/model' cannot be downloaded"):
        await LocalChat("toy/model").load()


async def test_another_architecture_is_refused_before_its_weights_are_fetched(hub):
    config = json.loads(hub.files["config.json"]) | {"architectures": ["Qwen2ForCausalLM"]}
    hub.files["config.json"] = json.dumps(config).encode()
    with pytest.raises(ConfigurationError, match=r"architecture.*GGUF"):
        await LocalChat("toy/model").load()
    assert "model.safetensors" not in hub.downloads


GRANITE = {
    "architectures": ["GraniteMoeHybridForCausalLM"],
    "layer_types": ["attention"],
    "num_local_experts": 0,
    "position_embedding_type": "rope",
}


@pytest.mark.parametrize(
    "change",
    [
        {"layer_types": ["mamba", "attention"]},
        {"num_local_experts": 8},
        {"position_embedding_type": "nope"},
    ],
)
async def test_a_granite_that_is_not_dense_attention_is_refused(hub, change):
    config = json.loads(hub.files["config.json"]) | GRANITE | change
    hub.files["config.json"] = json.dumps(config).encode()
    with pytest.raises(ConfigurationError, match=r"its architecture.*GGUF"):
        await LocalChat("toy/model").load()
    assert "model.safetensors" not in hub.downloads


async def test_an_unknown_way_of_splitting_words_is_refused(hub):
    steps = [{"type": "Split", "pattern": {"Regex": r"\w+"}}, {"type": "ByteLevel"}]
    tokenizer = json.loads(hub.files["tokenizer.json"])
    tokenizer["pre_tokenizer"] = {"pretokenizers": steps}
    hub.files["tokenizer.json"] = json.dumps(tokenizer).encode()
    with pytest.raises(ConfigurationError, match="its tokenizer"):
        await LocalChat("toy/model").load()


async def test_a_template_in_a_file_of_its_own_is_used(hub):
    hub.files["chat_template.jinja"] = b"{{ 'x' * 200 }}{{ messages[0].content }}"
    settings = {"max_tokens": 1, "extra": {"grammar": "root ::= [a-z]+"}}
    result = await Kernel(LocalChat("toy/model")).invoke_prompt("hi", settings=settings)
    assert result.usage.input_tokens == 202


async def test_damaged_weights_are_an_error(cache, toy_folder):
    weights = toy_folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(ConfigurationError, match="cannot be converted"):
        await LocalChat(toy_folder).load()


async def test_a_cache_that_cannot_be_written_names_the_variable(cache, toy_folder):
    cache.write_text("a file")
    with pytest.raises(ConfigurationError, match="KERNLET_CACHE"):
        await LocalChat(toy_folder).load()


@pytest.mark.parametrize("name", ["missing.gguf", "models/missing.gguf", "/no/such/folder", ""])
def test_a_path_that_does_not_exist_is_refused_at_once(name):
    with pytest.raises(ConfigurationError, match="There is no model at"):
        LocalChat(name)


@pytest.mark.parametrize(("keep", "cause"), [(40, "not a GGUF file"), (-4000, "cannot load")])
async def test_a_cut_gguf_fails_quietly_and_loads_once_mended(toy, tmp_path, capfd, keep, cause):
    path = tmp_path / "cut.gguf"
    path.write_bytes(toy.read_bytes()[:keep])
    service = LocalChat(path)
    with pytest.raises(ConfigurationError, match=cause):
        await service.load()
    assert tuple(capfd.readouterr()) == ("", "")
    shutil.copy(toy, path)
    await service.load()


async def test_a_missing_extra_says_how_to_install_it(toy, tmp_path, monkeypatch):
    (tmp_path / "xllamacpp.py").write_text("raise ModuleNotFoundError(name='xllamacpp')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ConfigurationError, match=r"'local' extra \(xllamacpp is missing\)"):
        await LocalChat(toy).load()
