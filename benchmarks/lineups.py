"""Who races on a CPU, and who on a GPU."""

import shutil
import subprocess
from dataclasses import replace

from backpass.runtime.devices import find_device
from benchmarks.contenders import Contender, Setup
from benchmarks.network_cases import EXTRAS


def _in_packages(module: str, *packages: str) -> tuple[str, ...]:
    return module, *(f"{package}.{module}" for package in packages)


OWN_CODE = frozenset(EXTRAS)  # JAX is the one peer for these
# The NumPy back end is compared with scikit-learn, so neither runs a network with these.
BEYOND_SKLEARN = OWN_CODE | {"stack", "leaky_relu", "elu", "gelu", "silu", "adamw", "adagrad", "rmsprop"}
BACKPASS = Contender(
    "Backpass",
    _in_packages("backpass_opencl", "rbm", "examples", "predict"),
    is_subject=True,
    script="train",
    caches_code=True,
)
PRELUDE = Contender("with the prelude", ("backpass_prelude",), needs=frozenset({"own"}))
NUMPY = Contender("on NumPy", _in_packages("backpass_numpy", "rbm"), lacks=BEYOND_SKLEARN, spins=True)
JAX = Contender(
    "JAX",
    (*_in_packages("jax_scan", "rbm", "examples"), "predict.jax_jit"),
    is_peer=True,
    script="jax_train",
    caches_code=True,
)
TORCH = Contender(
    "PyTorch",
    ("torch_fused", "rbm.torch_in_place", "predict.torch_eager"),
    is_peer=True,
    lacks=OWN_CODE,
    spins=True,
    script="torch_train",
)
COMPILED_TORCH = replace(
    TORCH, title="torch.compile", modules=TORCH.modules[:2], setup=Setup(compiled=True), script=None
)
SKLEARN = Contender(
    "scikit-learn",
    ("sklearn_mlp", "rbm.sklearn_rbm"),
    is_peer=True,
    lacks=BEYOND_SKLEARN | {"long chain", "dae", "vae"},
    spins=True,
    script="sklearn_train",
)
ONNX = Contender("ONNX Runtime", ("predict.onnx_runtime",), is_peer=True, spins=True)

CPU_LINEUP = {
    "backpass": BACKPASS,
    "prelude": PRELUDE,
    "numpy": NUMPY,
    "jax": JAX,
    "torch": TORCH,
    "torch-compile": COMPILED_TORCH,
    "sklearn": SKLEARN,
    "onnx": ONNX,
    "gensim": Contender("gensim", ("examples.gensim_skip_gram",), is_peer=True, needs=frozenset({"word2vec"})),
}


def _gpu_lineup(on_gpu: bool) -> dict[str, Contender]:
    setup = Setup("gpu", on_gpu)
    graph = "PyTorch graph" if on_gpu else "PyTorch graph's step, not captured"
    peers = {
        "jax": replace(JAX, setup=setup),
        "torch": replace(TORCH, setup=setup),
        "torch-graph": replace(
            TORCH, title=graph, modules=TORCH.modules[:2], setup=replace(setup, graph=True), script=None
        ),
    }
    with_tf32 = {
        f"{name}-tf32": replace(
            peer, title=f"{peer.title}, TF32", setup=replace(peer.setup, tf32=True), is_peer=False, script=None
        )
        for name, peer in peers.items()
    }
    nvrtc = Contender("Backpass's kernels through NVRTC", _in_packages("backpass_nvrtc", "rbm"), setup, is_subject=True)
    ours = {"backpass": replace(BACKPASS, setup=setup), "prelude": replace(PRELUDE, setup=setup)}
    return ours | ({"nvrtc": nvrtc} if on_gpu else {}) | peers | with_tf32


LINEUPS = {"cpu": CPU_LINEUP, "gpu": _gpu_lineup(on_gpu=True), "gpu-on-cpu": _gpu_lineup(on_gpu=False)}


def has_gpu() -> bool:
    """NVIDIA's driver may be there without its OpenCL."""
    if shutil.which("nvidia-smi") and b"GPU " in subprocess.run(["nvidia-smi", "-L"], capture_output=True).stdout:
        return True
    opencl = find_device("auto").opencl
    return bool(opencl and opencl.is_gpu)
