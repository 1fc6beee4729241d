"""A PyTorch job that goes through the phases named on its input, as in `training 20`."""

import random
import sys
import tempfile
import time
from collections.abc import Callable

import torch
from driver import Driver

WORDS, WIDTH, LENGTH = 32768, 1024, 1024


def main() -> None:
    layer = torch.nn.TransformerEncoderLayer(WIDTH, 16, 4 * WIDTH, dropout=0, batch_first=True, device="cuda")
    model = torch.nn.Sequential(
        torch.nn.Embedding(WORDS, WIDTH, device="cuda"),
        torch.nn.TransformerEncoder(layer, 12, enable_nested_tensor=False),
        torch.nn.Linear(WIDTH, WORDS, device="cuda"),
    )
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def predict(batch: int, length: int) -> tuple[torch.Tensor, torch.Tensor]:
        words = torch.randint(WORDS, (batch, length)).cuda()
        with torch.autocast("cuda", torch.bfloat16):
            return model(words), words

    def train() -> None:
        scores, words = predict(24, LENGTH)
        loss = torch.nn.functional.cross_entropy(scores.flatten(0, 1), words.flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()

    def save() -> None:
        with tempfile.TemporaryFile() as file:
            torch.save([model.state_dict(), optimizer.state_dict()], file)

    def serve() -> None:
        with torch.no_grad():
            predict(random.randint(1, 16), 64 * random.randint(1, 16))[0].argmax(-1).cpu()
        time.sleep(random.expovariate(100))

    # A model that fits in the cache keeps the GPU busy with hardly any memory traffic, as a hang does.
    small = torch.nn.Sequential(*(torch.nn.Linear(256, 256, device="cuda") for _ in range(50))).requires_grad_(False)
    inputs, graph = torch.randn(8, 256, device="cuda"), torch.cuda.CUDAGraph()
    small(inputs)
    with torch.cuda.graph(graph):
        small(inputs)

    steps: dict[str, Callable[[], object]] = {
        "training": train,
        "checkpoint": save,
        "inference": serve,
        "small_inference": graph.replay,
    }
    train()
    print("ready", flush=True)
    for line in sys.stdin:
        phase, seconds = line.split()
        end = time.monotonic() + float(seconds)
        if phase == "hang":
            Driver().hang(float(seconds))
        else:
            while time.monotonic() < end:
                steps[phase]()
        torch.cuda.synchronize()
        print("done", flush=True)


if __name__ == "__main__":
    main()
