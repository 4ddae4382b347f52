"""`kusari.compile`: inference beside onnxruntime and OpenVINO, and training beside PyTorch."""

import statistics
import sys
import tempfile

from benchmarks.cases import ENCODERS, WORKLOADS
from benchmarks.harness import Side, compare
from benchmarks.tables import header, milliseconds, row

BUDGET_SECONDS = 0.4
COMPILING = {"KUSARI_BENCHMARK_COMPILES": "1"}
RUNTIMES = "onnxruntime", "openvino"

# chainercv2's name, or a repository on Hugging Face; and the shape of the input.
INFERENCE = {
    "ResNet-18": ("resnet18", [1, 3, 224, 224]),
    "ResNet-50": ("resnet50", [1, 3, 224, 224]),
    "ResNet-50, batch 8": ("resnet50", [8, 3, 224, 224]),
    "MobileNetV2": ("mobilenetv2_w1", [1, 3, 224, 224]),
    "EfficientNet-B0": ("efficientnet_b0", [1, 3, 224, 224]),
    "DenseNet-121": ("densenet121", [1, 3, 224, 224]),
    "ShuffleNetV2": ("shufflenetv2_w1", [1, 3, 224, 224]),
    "ResNet-20, CIFAR": ("resnet20_cifar10", [1, 3, 32, 32]),
    "MiniLM, 32 tokens": ("Xenova/all-MiniLM-L6-v2", [1, 32]),
    "MiniLM, 16 x 128 tokens": ("Xenova/all-MiniLM-L6-v2", [16, 128]),
}

PUBLISHED = {
    title: ("published", {"name": name, "batch": batch, "size": size})
    for title, name, batch, size in [
        ("ResNet-50", "resnet50", 4, 224),
        ("MobileNetV3", "mobilenetv3_large_w1", 8, 224),
        ("EfficientNet-B0", "efficientnet_b0", 4, 224),
        ("DenseNet-40, CIFAR", "densenet40_k12_cifar10", 16, 32),
        ("ShuffleNetV2", "shufflenetv2_w1", 8, 224),
        ("ResNet-20, CIFAR", "resnet20_cifar10", 32, 32),
    ]
} | ENCODERS


def _chosen(args, cases):
    return {name: case for name, case in cases.items() if args.only.lower() in name.lower()}


def _print_mean(ratios):
    print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.2f}" if ratios else "")


def inference(args):
    header("Model", "Ratio", "Kusari ms", "onnxruntime ms", "OpenVINO ms", "MiB", "onnxruntime MiB")
    ratios = []
    for title, (name, shape) in _chosen(args, INFERENCE).items():
        with tempfile.TemporaryDirectory() as folder:
            sizes = {"name": name, "shape": shape, "folder": folder}
            with Side(sys.executable, "inference") as writer:  # whose memory is not to count
                writer.measure(("write", sizes), 0)
            results = []
            with Side(sys.executable, "inference") as ours:
                for runtime in RUNTIMES:
                    with Side(args.runtimes, "inference") as peer:
                        case, other = ("compiled", sizes), (runtime, {"folder": folder})
                        results.append(
                            compare(ours, peer, case, args.rounds, BUDGET_SECONDS, other)
                        )
        closest = max(results, key=lambda result: result.ratio)
        ratios.append(closest.ratio)
        times = map(milliseconds, (closest.seconds, *(result.peer_seconds for result in results)))
        memory = results[0].mebibytes, results[0].peer_mebibytes
        row(title, f"{closest.ratio:.2f}", *times, *map(round, memory))
    _print_mean(ratios)


def _training(args, cases):
    header("Workload", "Ratio", "Spread", "Kusari ms", "PyTorch ms", "Kusari MiB", "PyTorch MiB")
    ratios = []
    for name, case in _chosen(args, cases).items():
        with Side(sys.executable, "kusari", **COMPILING) as a, Side(args.torch, "torch") as b:
            r = compare(a, b, case, args.rounds, BUDGET_SECONDS)
        ratios.append(r.ratio)
        times = map(milliseconds, (r.seconds, r.peer_seconds))
        row(name, f"{r.ratio:.2f}", r.spread, *times, round(r.mebibytes), round(r.peer_mebibytes))
    _print_mean(ratios)


def compiled(args):
    _training(args, WORKLOADS)


def published(args):
    _training(args, PUBLISHED)
