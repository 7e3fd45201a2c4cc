"""Times the cases of the CUDA benchmarks in PyTorch.

    bench --benchmark_list_tests | pytorch_peer.py > times.txt
    bench --merge=times.txt

A case's name gives its op, type and shape, so the sizes are written down only in the C++ files.
A case may have several forms, such as eager calls and a CUDA graph, and the fastest one counts.
"""

import argparse
import re
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise

import torch
import torch.nn.functional as F
from fft_peer import fft_job
from linalg_jobs import linalg_job
from torch import Tensor

Job = Callable[[], object]
Forms = dict[str, Job]

ROUNDS = 3
TYPES = {
    "f64": torch.float64,
    "f32": torch.float32,
    "tf32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "e4m3": torch.float8_e4m3fn,
    "int8": torch.int8,
}
QUERY_HEADS, KEY_HEADS, HEAD_SIZE = 32, 8, 128
# These compare tessel with a copy and with cuBLASLt. The ops-* groups time the same ops here.
GROUPS_WITHOUT_PEER = {"streaming", "quantized"}


def uniform(dtype: torch.dtype, *shape: int, low: float = -1, high: float = 1) -> Tensor:
    return torch.empty(shape).uniform_(low, high).to(dtype)


def backward(f: Callable[..., Tensor], dy: Tensor, *inputs: Tensor) -> Job:
    """The backward pass of `f` alone."""
    leaves = [x.detach().requires_grad_() for x in inputs]
    return partial(torch.autograd.grad, f(*leaves), leaves, dy, retain_graph=True)


def with_gradient(loss: Callable[[Tensor, Tensor], Tensor], x: Tensor, target: Tensor) -> Job:
    leaf = x.detach().requires_grad_()
    return lambda: torch.autograd.grad(loss(leaf, target), leaf)


def draw(logits: Tensor) -> Tensor:
    """Draws from the softmax. This is `torch.multinomial` without its checks of the input."""
    return logits.softmax(-1).div_(torch.empty_like(logits).exponential_()).argmax(-1)


def draw_top_k(logits: Tensor, k: int) -> Tensor:
    kept, ids = logits.topk(k)
    return ids.gather(-1, draw(kept)[:, None])


def draw_top_p(logits: Tensor, share: float) -> Tensor:
    ordered, ids = logits.sort(descending=True)
    weights = ordered.softmax(-1)
    kept = ordered.masked_fill_(weights.cumsum(-1) - weights >= share, -torch.inf)
    return ids.gather(-1, draw(kept)[:, None])


def matrix_job(op: str, dtype: torch.dtype, m: int, n: int) -> Job:
    """The counterpart of `matrices` in op_table.hpp."""
    x, dy, wide = uniform(dtype, m, n), uniform(dtype, m, n, low=0), uniform(torch.float32, m, n)
    y, gamma, beta = torch.empty_like(x), uniform(dtype, n), uniform(dtype, n)
    labels, row_ids = torch.randint(n, (m,)), torch.randint(m, (m,))
    integers = torch.empty(m, n, dtype=torch.int32)
    bce = F.binary_cross_entropy_with_logits
    gelu_backward = partial(torch.ops.aten.gelu_backward, dy, x)

    # These run a forward pass when they are set up, so only the one that is asked for is.
    differentiated: dict[str, Callable[[], Job]] = {
        "softmax_backward": lambda: backward(lambda x: x.softmax(-1), dy, x),
        "log_softmax_backward": lambda: backward(lambda x: x.log_softmax(-1), dy, x),
        "layer_norm_backward": lambda: backward(
            lambda x, gamma, beta: F.layer_norm(x, [n], gamma, beta), dy, x, gamma, beta
        ),
        "rms_norm_backward": lambda: backward(
            lambda x, gamma: F.rms_norm(x, [n], gamma), dy, x, gamma
        ),
        "embedding_backward": lambda: backward(partial(F.embedding, row_ids), dy, x),
        "cross_entropy_gradient": lambda: with_gradient(F.cross_entropy, x, labels),
        "mse_gradient": lambda: with_gradient(F.mse_loss, x, dy),
        "bce_gradient": lambda: with_gradient(bce, x, dy),
    }
    jobs: Forms = {
        "cast": lambda: y.copy_(wide),
        "fill": lambda: y.fill_(1.5),
        "map": lambda: x * dy,
        "map_broadcast": lambda: x * gamma,
        "transpose": lambda: y.copy_(x.T),
        "pack": lambda: x.T.contiguous(),
        "gated": lambda: F.silu(x).mul_(dy),
        "dropout": lambda: F.dropout(x, 0.1),
        "gelu_backward": gelu_backward,
        "gelu_bias_backward": lambda: gelu_backward().sum(0, dtype=torch.float32),
        "dense_bias_gradient": lambda: dy.sum(0, dtype=torch.float32),
        "random_bits": integers.random_,
        "random_uniform": y.uniform_,
        "random_normal": y.normal_,
        "random_uniform53": y.uniform_,
        "random_normal53": y.normal_,
        "random_permutation": lambda: torch.randperm(m, device=x.device),
        "softmax": lambda: x.softmax(-1),
        "softmax_columns": lambda: x.softmax(0),
        "log_softmax": lambda: x.log_softmax(-1),
        "layer_norm": lambda: F.layer_norm(x, [n], gamma, beta),
        "rms_norm": lambda: F.rms_norm(x, [n], gamma),
        "cross_entropy": lambda: F.cross_entropy(x, labels),
        "mse": lambda: F.mse_loss(x, dy),
        "bce": lambda: bce(x, dy),
        "sum_rows": lambda: x.sum(1),
        "sum_columns": lambda: x.sum(0),
        "mean_rows": lambda: x.mean(1),
        "norm": lambda: torch.linalg.vector_norm(x),
        "min": x.min,
        "max_rows": lambda: x.amax(1),
        "argmin": x.argmin,
        "argmax_rows": lambda: x.argmax(1),
        "reduce": dy.prod,
        "dot": lambda: torch.dot(x.view(-1), dy.view(-1)),
        "dot_rows": lambda: torch.einsum("ij,ij->i", x, dy),
        "exclusive_scan": lambda: x.view(-1).cumsum(0),  # PyTorch has only the inclusive one.
        "sort_rows": lambda: x.sort(dim=1, stable=True),
        "sort_columns": lambda: x.sort(dim=0, stable=True),
        "argsort_rows": lambda: x.argsort(dim=1, stable=True),
        "top_8_rows": lambda: x.topk(8, dim=1),
        "scan_rows": lambda: x.cumsum(1),
        "scan_columns": lambda: x.cumsum(0),
        "select_if": lambda: x.masked_select(x > 0),
        "histogram": lambda: x.histc(256, -1, 1),
        "gather": lambda: x.index_select(0, row_ids),
        "scatter_add": lambda: wide.index_add_(0, row_ids, x),
        "embedding": lambda: F.embedding(row_ids, x),
        "sample_greedy": lambda: x.argmax(-1),
        "sample": lambda: draw(x / 0.8),
        "sample_top_k": lambda: draw_top_k(x / 0.8, 20),
        "sample_top_p": lambda: draw_top_p(x / 0.8, 0.9),
    }
    return differentiated[op]() if op in differentiated else jobs[op]


def scaled_dense_job(dtype: torch.dtype, by_row: bool, m: int, k: int, n: int) -> Job:
    x, w = (uniform(dtype, rows, k, low=-127, high=127) for rows in (m, n))
    x_scale, w_scale = (torch.full(shape if by_row else (), 0.01) for shape in [(m, 1), (1, n)])
    if dtype != torch.int8:
        return partial(torch._scaled_mm, x, w.T, x_scale, w_scale, out_dtype=torch.bfloat16)
    y, scale = torch.empty(m, n, dtype=torch.bfloat16), x_scale * w_scale
    return lambda: torch.mul(torch._int_mm(x, w.T), scale, out=y)


def weight_only_job(bits: int, x: Tensor, n: int) -> Job:
    """PyTorch's own kernels for low-bit weights. Its 8-bit one has a single scale for a row."""
    k = x.shape[1]
    if bits == 8:
        codes = uniform(torch.int8, n, k, low=-127, high=127)
        return partial(torch._weight_int8pack_mm, x, codes, uniform(x.dtype, n))
    scales_and_zeros = uniform(x.dtype, k // 32, n, 2)
    if x.is_cpu:
        codes = torch.randint(16, (n, k), dtype=torch.int32)
        packed = torch._convert_weight_to_int4pack_for_cpu(codes, 1)
        return partial(torch._weight_int4pack_mm_for_cpu, x, packed, 32, scales_and_zeros)
    codes = torch.randint(256, (n, k // 2), dtype=torch.uint8)
    packed = torch._convert_weight_to_int4pack(codes, 8 if k % 128 == 0 else 2)
    return partial(torch._weight_int4pack_mm, x, packed, 32, scales_and_zeros)


def quantized_forms(op: str, bits: int, dtype: torch.dtype, m: int, k: int, n: int) -> Forms:
    """The conversions round to nearest in groups of 32, and keep each code in a byte."""
    x, w, ids = uniform(dtype, m, k), uniform(dtype, n, k), torch.randint(n, (m,))
    if op == "dense":
        return {"packed": weight_only_job(bits, x, n), "bf16": partial(F.linear, x, w)}

    def quantize() -> tuple[Tensor, Tensor]:
        groups = w.view(n, -1, 32)
        scales = groups.abs().amax(-1, keepdim=True) / (2 ** (bits - 1) - 1)
        return (groups / scales).round_().to(torch.int8), scales

    codes, scales = quantize()
    jobs: Forms = {
        "quantize": quantize,
        "dequantize": lambda: codes * scales,
        "embedding": lambda: codes[ids] * scales[ids],
    }
    return {"plain": jobs[op]}


def gemm_job(op: str, dtype: torch.dtype, *shape: int) -> Job:
    *batch, m, k, n = shape
    x, w, dy = (uniform(dtype, *batch, *each) for each in [(m, k), (n, k), (m, n)])
    if op == "residual_dense":
        return partial(dy.addmm_, x, w.T)
    factors = {
        "matmul": (x, w.mT.contiguous()),
        "dense_input_gradient": (dy, w),
        "dense_weight_gradient": (dy.mT, x),
    }
    return partial(torch.matmul, *factors[op])


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """RoPE, with the cosines and sines repeated over both halves of a head."""
    first, second = x.chunk(2, -1)
    return torch.addcmul(x * cos, torch.cat((-second, first), -1), sin)


def attention_forms(op: str, dtype: torch.dtype, batch: int, queries: int, keys: int) -> Forms:
    size = {"narrow_attention": 64, "wide_attention": 256}.get(
        op.removesuffix("_backward"), HEAD_SIZE
    )
    q = uniform(dtype, batch, QUERY_HEADS, queries, size)
    k, v = (uniform(dtype, batch, KEY_HEADS, keys, size) for _ in range(2))
    attend = F.scaled_dot_product_attention
    if op in ("attention", "cached_attention") and queries == 1:
        # One query sees every key, so the query heads of a group can also stand as its queries.
        folded = q.view(batch, KEY_HEADS, -1, HEAD_SIZE)
        return {
            "gqa": partial(attend, q, k, v, enable_gqa=True),
            "folded": partial(attend, folded, k, v),
        }
    if op.endswith("backward"):
        return {"gqa": backward(partial(attend, is_causal=True, enable_gqa=True), q, q, k, v)}
    if op.endswith("attention"):
        # Not all of PyTorch's kernels take grouped heads.
        repeated = (each.repeat_interleave(QUERY_HEADS // KEY_HEADS, 1) for each in (k, v))
        return {
            "gqa": partial(attend, q, k, v, is_causal=True, enable_gqa=True),
            "repeated": partial(attend, q, *repeated, is_causal=True),
        }

    caches = torch.empty_like(k), torch.empty_like(v)
    positions, frequencies = torch.arange(queries), uniform(torch.float32, HEAD_SIZE // 2, low=0)
    cos, sin = (uniform(dtype, queries, HEAD_SIZE) for _ in range(2))

    def rope_table() -> tuple[Tensor, Tensor]:
        angles = positions[:, None] * frequencies
        return angles.cos(), angles.sin()

    jobs: Forms = {
        "write_cache": lambda: (caches[0].copy_(k), caches[1].copy_(v)),
        "rope_table": rope_table,
        "rope": partial(rotate, q, cos, sin),
    }
    return {"plain": jobs[op]}


def channels_last(dtype: torch.dtype, outer: int, channels: int, side: int) -> Tensor:
    return uniform(dtype, outer, side, side, channels).permute(0, 3, 1, 2)


def conv_job(op: str, dtype: torch.dtype, batch: int, side: int, *channels: int) -> Job:
    """The counterpart of `layer` in image_ops_bench.cu. cuDNN may time its algorithms."""
    torch.backends.cudnn.benchmark = True
    kernel, stride = map(int, re.findall(r"\d+", op))
    groups = channels[0] if op.startswith("depthwise") else 1
    x = channels_last(dtype, batch, channels[0], side)
    w = channels_last(dtype, channels[-1], channels[0] // groups, kernel)
    dy = channels_last(dtype, batch, channels[-1], side // stride)
    conv = partial(F.conv2d, stride=stride, padding=kernel // 2, groups=groups)
    if op.endswith("input_gradient"):
        return backward(lambda x: conv(x, w), dy, x)
    if op.endswith("weight_gradient"):
        return backward(lambda w: conv(x, w), dy, w)
    return partial(conv, x, w)


def image_job(op: str, dtype: torch.dtype, batch: int, side: int, channels: int) -> Job:
    """The counterpart of `images` in image_ops_bench.cu."""
    x, halved = (channels_last(dtype, batch, channels, each) for each in (side, side // 2))
    weight, narrow = uniform(torch.float32, channels), uniform(dtype, channels)
    passes: dict[str, tuple[Callable[..., Tensor], list[Tensor]]] = {
        "max_pool": (partial(F.max_pool2d, kernel_size=2), [x]),
        "avg_pool": (partial(F.avg_pool2d, kernel_size=2), [x]),
        "upsample": (partial(F.interpolate, scale_factor=2, mode="bilinear"), [halved]),
        "batch_norm": (
            lambda x, *w: F.batch_norm(x, None, None, w[0], w[1], True),
            [x, weight, weight],
        ),
        "group_norm": (lambda x: F.group_norm(x, 8, narrow, narrow), [x]),
    }
    forward, inputs = passes[op.removesuffix("_backward")]
    if op.endswith("_backward"):
        return backward(forward, forward(*inputs), *inputs)
    return partial(forward, *inputs)


def optimizer_job(op: str, dtype: torch.dtype, count: int, size: int) -> Job:
    """tessel's step also zeroes the gradients. PyTorch would drop them, which costs nothing."""
    weights = [uniform(dtype, size) for _ in range(count)]
    for each in weights:
        each.grad = uniform(dtype, size)
    adamw = partial(torch.optim.AdamW, capturable=weights[0].is_cuda)
    optimizer = {
        "sgd": partial(torch.optim.SGD, momentum=0.9),
        "adam": partial(torch.optim.Adam, capturable=weights[0].is_cuda),
        "adamw": adamw,
        "adamw_clipped": adamw,
    }[op](weights, fused=True)

    def step() -> None:
        if op == "adamw_clipped":
            torch.nn.utils.clip_grad_norm_(weights, 1, foreach=True)
        optimizer.step()

    return step


def dense_forms(dtype: torch.dtype, m: int, k: int, n: int) -> Forms:
    """The layer as models write it, and with ReLU in cuBLASLt's epilogue."""
    x, w, b = uniform(dtype, m, k), uniform(dtype, n, k), uniform(dtype, n)
    return {
        "linear": lambda: F.linear(x, w, b).relu_(),
        "fused": partial(torch._addmm_activation, b, x, w.T),
    }


def network_forms(dtype: torch.dtype, training: bool, rows: int, *widths: int) -> Forms:
    """Dense layers with biases, and ReLU after all but the last."""
    x = uniform(dtype, rows, widths[0])
    layers = [
        torch.nn.Linear(a, b, dtype=dtype).requires_grad_(training) for a, b in pairwise(widths)
    ]

    def forward(fused: bool) -> Tensor:
        y = x
        for each in layers[:-1]:
            y = torch._addmm_activation(each.bias, y, each.weight.T) if fused else each(y).relu_()
        return F.linear(y, layers[-1].weight, layers[-1].bias)

    def train() -> object:
        y = forward(fused=False)
        return torch.autograd.grad(y, [p for each in layers for p in each.parameters()], y.detach())

    if training:
        return {"plain": train}
    return {"plain": partial(forward, False), "fused": partial(forward, True)}


def vector_job(op: str, count: int) -> Job:
    x, values = uniform(torch.float32, count), uniform(torch.float32, count)
    jobs: Forms = {
        "reduce": x.sum,
        "scan": lambda: x.cumsum(0),
        "keys": lambda: x.sort(stable=True),  # PyTorch always gives the indices too.
        "pairs": lambda: values[x.sort(stable=True).indices],
    }
    return jobs[op]


def extents(shape: str) -> list[int]:
    return [int(extent) for extent in shape.replace("-", "x").split("x")]


def op_forms(group: str, case: str) -> Forms:
    """The counterpart of the tables in *_ops_bench.cu."""
    op, type_name, shape_name = case.split("-")
    dtype, shape = TYPES[type_name], extents(shape_name)
    if group == "ops-attention":
        return attention_forms(op, dtype, *shape)
    if group in ("ops-conv", "ops-cudnn"):
        return {"plain": conv_job(op, dtype, shape[0], *shape[2:])}
    if group == "ops-images":
        return {"plain": image_job(op, dtype, shape[0], *shape[2:])}
    if op.startswith(("int4_", "int8_")):
        return quantized_forms(op[5:], int(op[3]), dtype, *shape)
    if op.endswith("scaled_dense"):
        return {"plain": scaled_dense_job(dtype, op.startswith("row"), *shape)}
    if group == "ops-optimizer":
        return {"fused": optimizer_job(op, dtype, *shape)}
    return {"plain": (matrix_job if len(shape) == 2 else gemm_job)(op, dtype, *shape)}


def forms_of(group: str, case: str) -> Forms:
    tf32 = group == "dense-tf32" or case.startswith("tf32_")
    torch.set_float32_matmul_precision("high" if tf32 else "highest")
    match group.split("-"):
        case ["ops", "fft"]:
            return {"plain": fft_job(case)}
        case ["ops", *_]:
            return op_forms(group, case)
        case ["dense", type_name, *_]:
            return dense_forms(TYPES[type_name], *extents(case))
        case ["network", "training"]:
            return network_forms(torch.float16, True, *extents(case))
        case ["network", type_name]:
            return network_forms(TYPES[type_name], False, *extents(case))
        case ["linalg"]:
            op, type_name, shape = case.split("-")
            return {"plain": linalg_job(op, TYPES[type_name], *extents(shape))}
        case ["reduce" | "scan"]:
            return {"plain": vector_job(group, int(case))}
        case ["sort"]:
            op, count = case.split("-")
            return {"plain": vector_job(op, int(count))}
    raise KeyError(group)


def measure(job: Job, seconds: float, device: str) -> Iterator[float]:
    """The seconds that a run takes, in each round of about `seconds`."""
    wait = torch.get_device_module(device).synchronize

    def seconds_per_run(runs: int) -> float:
        wait()
        start = time.perf_counter()
        for _ in range(runs):
            job()
        wait()
        return (time.perf_counter() - start) / runs

    job()
    runs = max(1, round(seconds / seconds_per_run(3)))
    return (seconds_per_run(runs) for _ in range(ROUNDS))


def as_graph(job: Job) -> Job:
    """Captures on the current stream. A job that waits for the device raises RuntimeError."""
    job()
    # A capture that fails can spoil later ones, so look for waits first.
    torch.cuda.set_sync_debug_mode("error")
    try:
        job()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        job()
    replay: Job = graph.replay
    return replay


def leave_default_stream(device: str) -> None:
    """The default stream cannot be captured, and autograd keeps to a forward pass's stream."""
    if device == "cuda":
        torch.cuda.set_stream(torch.cuda.Stream())


def time_case(group: str, case: str, seconds: float, device: str, graphs: bool) -> bool:
    """Prints the times of each form, and gives whether all could be timed."""
    complete = True
    name = f"{group}/{case}/PyTorch"

    def complain(what: str, error: Exception) -> None:
        print(f"{what}: {error!r:.300}", file=sys.stderr)

    try:
        with torch.device(device):  # This slows each call, so it must end before the timing.
            forms = forms_of(group, case)
    except Exception as error:  # Private functions come and go with the versions.
        complain(f"{name} cannot be set up", error)
        return False
    for form, job in forms.items():
        label = f"{name}:{form}-{'graph' if graphs else 'eager'}"
        try:
            for each in measure(as_graph(job) if graphs else job, seconds, device):
                print(f"{label} {each:.9f}", flush=True)
        except Exception as error:
            complain(f"{label} was not timed", error)
            complete = False
    return complete


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seconds", type=float, default=0.02, help="the length of a round")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    args = parser.parse_args()
    leave_default_stream(args.device)

    names = (line.split("/") for line in sys.stdin if "/" in line)
    cases = list(dict.fromkeys((n[0], n[1]) for n in names if n[0] not in GROUPS_WITHOUT_PEER))
    if not cases:
        raise SystemExit("there are no names of benchmarks on the standard input")
    # The eager times come first, so that trouble with a graph cannot lose them.
    failed = [
        each for each in cases if not time_case(*each, args.seconds, args.device, graphs=False)
    ]
    if args.device == "cuda":
        for group, case in cases:
            # The dense groups measure the cost of a call too, and so use no graph on either side.
            if not group.startswith("dense"):
                time_case(group, case, args.seconds, args.device, graphs=True)
    if failed:
        raise SystemExit(f"PyTorch failed in {len(failed)} of {len(cases)} cases")


if __name__ == "__main__":
    main()
