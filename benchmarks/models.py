"""ResNet-18 and a Hugging Face GPT-2, each unchanged and with a planted fault.

Needs transformers. Nothing is downloaded: both models are built from their configuration.
"""

import os

from common import HEADER, project, row

RESNET = """
import torchvision

@workload(device="xla")
def model(device):
    net = torchvision.models.resnet18().to(device)
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.9)
    images, labels = torch.randn(4, 3, 64, 64).to(device), torch.randint(1000, (4,)).to(device)

    def step():
        optimizer.zero_grad()
        logits = net(images)
        loss = torch.nn.functional.cross_entropy(logits, labels)
        loss.backward()
        optimizer.step()
        return loss

    return step
"""
GPT2 = """
import itertools, transformers

@workload(device="xla")
def model(device):
    config = transformers.GPT2Config(n_layer=2, n_head=2, n_embd=64, vocab_size=512)
    net = transformers.GPT2LMHeadModel(config).to(device)
    optimizer = torch.optim.AdamW(net.parameters())
    lengths = itertools.cycle(range(16, 26))

    def step():
        length = 32
        tokens = torch.randint(512, (2, length)).to(device)
        optimizer.zero_grad()
        loss = net(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        return loss

    return step
"""
MODELS = {
    "ResNet-18": (RESNET, "return loss", "return loss, net(images.flip(3)).argmax(1)"),
    "GPT-2": (GPT2, "length = 32", "length = next(lengths)"),
}

if __name__ == "__main__":
    os.environ["HF_HUB_OFFLINE"] = "1"
    for name, (source, old, new) in MODELS.items():
        with project() as place:
            place.write("workloads/model.py", HEADER + source)
            counters, full = place.seconds("run", "--no-timing", "--no-trace"), place.seconds("run")
            row(f"{name}: counters alone, and in full", f"{counters:.0f} s, {full:.0f} s")
            place.torchgate("update", "snapshot.json")
            loud = [each for each in place.findings() if each["status"] != "note"]
            row(f"{name}: findings when unchanged", len(loud))
            place.write("workloads/model.py", HEADER + source.replace(old, new))
            print(place.torchgate("check", "--no-timing"))
