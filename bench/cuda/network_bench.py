"""Times the cases of network_bench.cu in PyTorch under CUDA graphs, for `bench --merge=FILE`."""

import argparse
from itertools import pairwise

import torch
from dense_bench import Job, measure

Cases = list[tuple[int, tuple[int, ...]]]

MANY = 1 << 20
NARROW = (32, 64, 64, 64, 4)
WIDE = (32, 128, 128, 128, 4)
INFERENCE: Cases = [
    (256, NARROW),
    (MANY // 64, NARROW),
    (MANY, NARROW),
    (MANY, (64, 64, 64, 64, 64)),
    (MANY, WIDE),
]
TRAINING: Cases = [(rows, each) for rows in (MANY // 256, MANY // 4) for each in (NARROW, WIDE)]


class Network:
    """Dense layers with biases, and relu after all but the last."""

    def __init__(self, rows: int, widths: tuple[int, ...], dtype: torch.dtype, device: str) -> None:
        self.x = torch.empty(rows, widths[0], dtype=dtype, device=device).uniform_(-1, 1)
        self.layers = [
            torch.nn.Linear(a, b, dtype=dtype, device=device) for a, b in pairwise(widths)
        ]

    def plain(self) -> torch.Tensor:
        x = self.x
        for layer in self.layers[:-1]:
            x = layer(x).relu_()
        return self.last(x)

    def last(self, x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.linear(x, self.layers[-1].weight, self.layers[-1].bias)

    def fused(self) -> torch.Tensor:
        """With relu in cuBLASLt's epilogue, as PyTorch's own fast paths have it."""
        x = self.x
        for layer in self.layers[:-1]:
            x = torch._addmm_activation(layer.bias, x, layer.weight.T)
        return self.last(x)

    def train(self) -> torch.Tensor:
        y = self.plain()
        parameters = [p for layer in self.layers for p in layer.parameters()]
        return torch.autograd.grad(y, parameters, y.detach())[0]


def as_graph(job: Job) -> Job:
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            job()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = job()

    def replay() -> torch.Tensor:
        graph.replay()
        return result

    return replay


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="only show that the cases work")
    parser.add_argument("--seconds", type=float, default=0.03, help="the length of a round")
    parser.add_argument("--device", default="cuda")
    args = parser.parse_args()

    def report(group: str, cases: Cases, dtype: torch.dtype, *forms: str) -> None:
        for full_rows, widths in cases:
            rows = full_rows // 8192 + 8 if args.small else full_rows
            network = Network(rows, widths, dtype, args.device)
            case = f"{rows}x{'-'.join(map(str, widths))}"
            for form in forms:
                job = getattr(network, form)
                job = as_graph(job) if args.device == "cuda" else job
                for seconds in measure(job, args.seconds, args.device):
                    print(f"{group}/{case}/PyTorch:{form} {seconds:.9f}")

    with torch.no_grad():
        report("network-f16", INFERENCE, torch.float16, "plain", "fused")
        report("network-bf16", INFERENCE, torch.bfloat16, "plain", "fused")
    report("network-training", TRAINING, torch.float16, "train")


if __name__ == "__main__":
    main()
