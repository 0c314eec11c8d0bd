"""Convert a SmolLM2 model to an 8-bit GGUF file: python -m tests.models.to_gguf HUB_ID OUT.gguf"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import snapshot_download


def convert(hub_id, target):
    folder = Path(snapshot_download(hub_id, allow_patterns=["*.json", "model.safetensors"]))
    config = json.loads((folder / "config.json").read_bytes())
    partial = target.with_suffix(".partial")
    writer = gguf.GGUFWriter(partial, "llama")
    describe_network(writer, config)
    describe_tokenizer(writer, folder)
    add_weights(writer, folder / "model.safetensors", config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.rename(target)


def describe_network(writer, config):
    for add, key in [
        (writer.add_block_count, "num_hidden_layers"),
        (writer.add_context_length, "max_position_embeddings"),
        (writer.add_embedding_length, "hidden_size"),
        (writer.add_feed_forward_length, "intermediate_size"),
        (writer.add_head_count, "num_attention_heads"),
        (writer.add_head_count_kv, "num_key_value_heads"),
        (writer.add_layer_norm_rms_eps, "rms_norm_eps"),
        (writer.add_rope_freq_base, "rope_theta"),
        (writer.add_vocab_size, "vocab_size"),
    ]:
        add(config[key])
    writer.add_rope_dimension_count(head_size(config))


def describe_tokenizer(writer, folder):
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    tokens = {number: text for text, number in tokenizer["model"]["vocab"].items()}
    kinds = [gguf.TokenType.NORMAL] * len(tokens)
    for added in tokenizer["added_tokens"]:
        kinds[added["id"]] = gguf.TokenType.CONTROL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([tokens[number] for number in range(len(tokens))])
    writer.add_token_types(kinds)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def add_weights(writer, file, config):
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, values in read_bfloat16(file):
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            values = values[rotary_order(len(values), head_size(config))]
        kind = gguf.GGMLQuantizationType.Q8_0 if values.ndim > 1 else gguf.GGMLQuantizationType.F32
        gguf_name = names.get_name(name.removesuffix(".weight")) + ".weight"
        writer.add_tensor(gguf_name, gguf.quantize(values, kind), raw_dtype=kind)


def head_size(config):
    return config["hidden_size"] // config["num_attention_heads"]


def rotary_order(rows, size):
    """Each head's two halves, interleaved: llama.cpp wants the rows that rotate together side by side."""
    return [head + row // 2 + row % 2 * size // 2 for head in range(0, rows, size) for row in range(size)]


def read_bfloat16(file):
    data = np.memmap(file, mode="r")
    start = 8 + int.from_bytes(data[:8].tobytes(), "little")
    index = json.loads(data[8:start].tobytes())
    index.pop("__metadata__", None)
    for name, entry in index.items():
        assert entry["dtype"] == "BF16", name
        first, last = entry["data_offsets"]
        upper_halves = np.asarray(data[start + first : start + last]).view("<u2")
        yield name, (upper_halves.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])


if __name__ == "__main__":
    convert(sys.argv[1], Path(sys.argv[2]))
