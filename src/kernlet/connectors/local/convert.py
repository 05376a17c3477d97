"""Turns a small Llama-architecture model from safetensors into GGUF, without torch."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from kernlet.errors import ConfigurationError
from kernlet.schema.structure import Json

DESCRIPTIONS = ("config.json", "tokenizer_config.json", "tokenizer.json")
WEIGHTS = "model.safetensors"
ADVICE = "Name a GGUF build of the model instead."

_STORED = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}


def check(folder: Path, name: str) -> None:
    """Refuse a model that `convert` would get wrong. It needs only the `DESCRIPTIONS`."""
    config, _, tokenizer = _descriptions(folder)
    steps = (tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", [])
    covered = {
        "architecture": config.get("architectures") == ["LlamaForCausalLM"]
        and config.get("hidden_act") == "silu"
        and not any(map(config.get, ("attention_bias", "mlp_bias", "quantization_config"))),
        "position encoding": "rope_theta" in config
        and not any(map(config.get, ("rope_scaling", "rope_interleaved"))),
        "tokenizer": tokenizer.get("model", {}).get("type") == "BPE"
        and not tokenizer.get("normalizer")
        and [step.get("type") for step in steps] == ["Digits", "ByteLevel"],
    }
    for part, fits in covered.items():
        if not fits:
            raise ConfigurationError(
                f"'{name}' cannot be converted: its {part} is not that of SmolLM2. {ADVICE}"
            )


def convert(folder: Path, target: Path) -> None:
    """Write the model in `folder`, which has passed `check`, with 16-bit weights."""
    config, tokenizer_config, tokenizer = _descriptions(folder)
    writer = gguf.GGUFWriter(target, "llama")
    _add_shape(writer, config)
    _add_vocabulary(writer, config, tokenizer)
    if isinstance(template := tokenizer_config.get("chat_template"), str):
        writer.add_chat_template(template)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, tensor in _tensors(folder / WEIGHTS):
        known = names.get_name(name, try_suffixes=(".weight",))
        if known is None:
            raise ValueError(f"it has an unknown tensor, {name}")
        if count := heads.get(name.split(".")[-2]):
            # llama.cpp rotates neighbouring rows of a head, and transformers its two halves.
            tensor = (
                tensor.reshape(count, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
            )
        writer.add_tensor(known, tensor.astype(np.float16 if tensor.ndim > 1 else np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file(progress=True)
    writer.close()


def _descriptions(folder: Path) -> list[Json]:
    return [json.loads((folder / name).read_bytes()) for name in DESCRIPTIONS]


def _add_shape(writer: gguf.GGUFWriter, config: Json) -> None:
    heads = config["num_attention_heads"]
    head_size = config.get("head_dim") or config["hidden_size"] // heads
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def _add_vocabulary(writer: gguf.GGUFWriter, config: Json, tokenizer: Json) -> None:
    tokens = [f"[unused {index}]" for index in range(config["vocab_size"])]
    kinds = [gguf.TokenType.UNUSED] * len(tokens)
    for text, index in tokenizer["model"]["vocab"].items():
        tokens[index], kinds[index] = text, gguf.TokenType.NORMAL
    for added in tokenizer["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]], kinds[added["id"]] = added["content"], kind
    merges = tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def _tensors(path: Path) -> Iterator[tuple[str, NDArray[Any]]]:
    """The safetensors package reads bfloat16 only into a deep-learning framework."""
    with path.open("rb") as file:
        start = 8 + int.from_bytes(file.read(8), "little")
        if start > path.stat().st_size:
            raise ValueError(f"{path.name} is not a safetensors file")
        index = json.loads(file.read(start - 8))
        index.pop("__metadata__", None)
        for name, entry in index.items():
            begin, end = entry["data_offsets"]
            file.seek(start + begin)
            values = np.frombuffer(file.read(end - begin), _STORED[entry["dtype"]])
            if entry["dtype"] == "BF16":  # the upper half of a float32
                values = (values.astype(np.uint32) << 16).view(np.float32)
            yield name, values.reshape(entry["shape"])
