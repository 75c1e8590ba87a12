"""Makes what a team has on its machine: configs to commit, and data and weights that git ignores.

It runs in the job's Python, in the project. All content is made up, so nothing is downloaded.
"""

import base64
import json
import os
import random
import struct
import sys
from pathlib import Path

import torch

RANDOM = random.Random(0)
WORDS = ["".join(RANDOM.choices("etaoinshrdlu", k=RANDOM.randint(2, 8))) for _ in range(3000)]


def write(name, data):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(data if isinstance(data, bytes) else data.encode())


def text(least, most):
    return " ".join(RANDOM.choices(WORDS, k=RANDOM.randint(least, most)))


def rows(name, count, row):
    write(name, "".join(json.dumps(row()) + "\n" for _ in range(count)))


def tokenizer(folder):
    import tokenizers
    import transformers

    own = tokenizers.ByteLevelBPETokenizer()
    own.train_from_iterator([text(9000, 9000)], 4000, special_tokens=["<s>", "</s>", "<pad>"])
    special = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>"}
    whole = transformers.PreTrainedTokenizerFast(tokenizer_object=own._tokenizer, **special)
    whole.save_pretrained(folder)


def llama_config():
    import transformers

    sizes = {"vocab_size": 128256, "intermediate_size": 14336, "num_key_value_heads": 8}
    settings = {"max_position_embeddings": 8192, "architectures": ["LlamaForCausalLM"]}
    return transformers.LlamaConfig(dtype="bfloat16", **sizes, **settings)


def llama():
    llama_config().save_pretrained("llama-8b")
    tokenizer("llama-8b")
    rows("data/train.jsonl", 2000, lambda: {"text": text(600, 900)})


def torchtune():
    import transformers

    config, model = llama_config(), transformers.LlamaForCausalLM
    config.save_pretrained("llama-8b")
    with torch.device("meta"):
        tensors = list(model(config).state_dict().items())
    for shard in range(4):
        header, end = {}, 0
        for name, tensor in tensors[shard::4]:
            places = [end, end := end + 2 * tensor.numel()]
            header[name] = {"dtype": "BF16", "shape": tensor.shape, "data_offsets": places}
        data = json.dumps(header).encode().ljust(1 << 14)
        write(
            file := f"llama-8b/model-0000{shard + 1}-of-00004.safetensors",
            struct.pack("<Q", len(data)) + data,
        )
        os.truncate(file, 8 + len(data) + end)
    tokens = (n.to_bytes(1 if n < 256 else 3, "big") for n in range(128_000))
    lines = (f"{base64.b64encode(token).decode()} {n}\n" for n, token in enumerate(tokens))
    write("llama-8b/tokenizer.model", "".join(lines))
    rows(
        "data/alpaca.jsonl",
        2000,
        lambda: {"instruction": text(5, 20), "input": "", "output": text(20, 60)},
    )


def nanochat():
    import pyarrow.parquet
    from nanochat.tokenizer import RustBPETokenizer

    for shard in range(2):
        table = pyarrow.table({"text": [text(100, 900) for _ in range(8192)]})
        os.makedirs("cache/base_data_climbmix", exist_ok=True)
        pyarrow.parquet.write_table(
            table, f"cache/base_data_climbmix/shard_0000{shard}.parquet", 1024
        )
    words = ("".join(RANDOM.choices("etaoinshrdlucmfw", k=7)) for _ in range(200_000))
    RustBPETokenizer.train_from_iterator(iter([" ".join(words)]), 32768).save("cache/tokenizer")
    torch.save(torch.ones(32768, dtype=torch.int32), "cache/tokenizer/token_bytes.pt")


def litgpt():
    tokenizer("tokenizer")
    for number in range(2):
        write(f"data/book{number}.txt", "".join(text(5, 15) + "\n" for _ in range(60_000)))


def mnist():
    for split, count in (("train", 60_000), ("t10k", 10_000)):
        head = f"data/MNIST/raw/{split}"
        pixels = RANDOM.randbytes(784 * count)
        write(f"{head}-images-idx3-ubyte", struct.pack(">4I", 0x803, count, 28, 28) + pixels)
        labels = bytes(RANDOM.choices(range(10), k=count))
        write(f"{head}-labels-idx1-ubyte", struct.pack(">2I", 0x801, count) + labels)


def picture(name, size):
    from PIL import Image

    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, tuple(RANDOM.randbytes(3))).save(name)


def autoencoder(folder):
    import diffusers

    blocks = [(f"{way}Block2D",) * 4 for way in ("DownEncoder", "UpDecoder")]
    with torch.device("meta"):
        diffusers.AutoencoderKL(3, 3, *blocks, (128, 256, 512, 512), 2).save_config(folder)


def diffusion():
    import diffusers
    import transformers

    with torch.device("meta"):
        diffusers.UNet2DConditionModel(64, cross_attention_dim=768).save_config("sd/unet")
    autoencoder("sd/vae")
    diffusers.DDPMScheduler().save_config("sd/scheduler")
    sizes = {"hidden_size": 768, "intermediate_size": 3072, "num_attention_heads": 12}
    transformers.CLIPTextConfig(**sizes).save_pretrained("sd/text_encoder")
    letters = [each + end for each in "abcdefghijklmnopqrstuvwxyz." for end in ("", "</w>")]
    vocabulary = {
        token: n for n, token in enumerate(["<|startoftext|>", "<|endoftext|>", *letters])
    }
    write("sd/tokenizer/vocab.json", json.dumps(vocabulary))
    write("sd/tokenizer/merges.txt", "#version: 0.2\n")
    write("sd/tokenizer/tokenizer_config.json", '{"model_max_length": 77}')
    names = (f"portrait{number}.jpg" for number in range(200))
    rows("data/metadata.jsonl", 200, lambda: {"file_name": next(names), "text": text(4, 10)})
    for number in range(200):
        picture(f"data/portrait{number}.jpg", (768, 768))


def yolo():
    from ultralytics.nn.tasks import DetectionModel

    torch.save({"model": DetectionModel("yolo11m.yaml").half(), "train_args": {}}, "yolo11m.pt")
    for split, count in (("train", 1600), ("val", 64)):
        for number in range(count):
            picture(f"data/images/{split}/street{split}{number}.jpg", (640, 480))
            boxes = (
                f"{RANDOM.randrange(3)} 0.5 0.5 {RANDOM.uniform(0.1, 0.4):.3f} 0.2\n"
                for _ in range(4)
            )
            write(f"data/labels/{split}/street{split}{number}.txt", "".join(boxes))


def gpt_fast():
    import sentencepiece
    from model import Transformer

    os.makedirs("checkpoints/7B")
    with torch._subclasses.FakeTensorMode():
        weights = Transformer.from_name("7B").state_dict()
        weights = {name: each.bfloat16() for name, each in weights.items()}
    with torch.serialization.skip_data(materialize_fake_tensors=True):
        torch.save(weights, "checkpoints/7B/model.pth")
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["Hello, my name is"]),
        model_prefix="checkpoints/7B/tokenizer",
        model_type="char",
        vocab_size=32100,
        user_defined_symbols=[f"<{n}>" for n in range(32000)],
    )


def torchtitan():
    rows("data/c4.jsonl", 2000, lambda: {"text": text(100, 900)})


def factory():
    llama_config().save_pretrained("llama-8b")
    tokenizer("llama-8b")
    turns = [{"instruction": text(5, 20), "input": "", "output": text(50, 300)} for _ in range(999)]
    write("data/own.json", json.dumps(turns))
    write("data/dataset_info.json", json.dumps({"own": {"file_name": "own.json"}}))


def captions():
    names = [f"data/images/photo{number}.jpg" for number in range(4096)]
    write("data/train.csv", "filepath\ttitle\n" + "".join(f"{e}\t{text(4, 12)}\n" for e in names))
    for name in names:
        picture(name, (320, 256))


def classes():
    autoencoder("stabilityai/sd-vae-ft-ema")
    for number in range(8000):
        picture(f"data/train/n{number % 20}/photo{number}.jpg", (400, 300))


def nanogpt():
    for name in ("shakespeare_char", "openwebtext"):
        for split in ("train", "val"):
            write(f"data/{name}/{split}.bin", bytes([1, 0]) * (1 << 20))


def nothing():
    pass


def minimind():
    rows("dataset/pretrain_t2t_mini.jsonl", 20_000, lambda: {"text": text(20, 200)})


sys.path.insert(0, os.getcwd())
globals()[sys.argv[1]]()
