#!/usr/bin/env python3
"""Compiles the kernels to the PTX that the binary embeds, and checks that it assembles cleanly.

Needs no GPU, only `pip install --no-deps --target TOOLS --requirement compilers.txt`.
"""

import argparse
import ctypes
import re
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
FROM_AMPERE = ["80", "86", "89", "90", "100", "120"]
# Each module's PTX target, and the GPUs that it must assemble for.
MODULES = {
    "memory": ("70", ["70", "75", *FROM_AMPERE]),
    "fma": ("70", ["70", "75", *FROM_AMPERE]),
    "mma": ("80", FROM_AMPERE),
    "wgmma": ("90a", ["90a"]),
    "deep": ("70", ["70", "75", *FROM_AMPERE]),
    "deep_mma": ("80", FROM_AMPERE),
    "deep_wgmma": ("90a", ["90a"]),
}


def compile_module(nvrtc: ctypes.CDLL, module: str, target: str) -> str:
    program = ctypes.c_void_p()
    source = (HERE / f"{module}.cu").read_bytes()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, f"{module}.cu".encode(), 0, None, None)
    options = [f"-arch=compute_{target}".encode(), b"-std=c++17", f"-I{HERE}".encode()]
    failed = nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))

    def output(kind: str) -> str:
        size = ctypes.c_size_t()
        nvrtc[f"nvrtcGet{kind}Size"](program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value)
        nvrtc[f"nvrtcGet{kind}"](program, text)
        return text.value.decode()

    if failed:
        sys.exit(output("ProgramLog"))
    return output("PTX")


def assemble(ptxas: Path, ptx: Path, gpu: str) -> None:
    with tempfile.NamedTemporaryFile() as binary:
        command = [str(ptxas), "-v", f"-arch=sm_{gpu}", str(ptx), "-o", binary.name]
        run = subprocess.run(command, capture_output=True, text=True, check=False)
    # C75xx notes say that wgmma instructions were serialised; ptxas exits 0 all the same.
    if run.returncode or re.search(r"[1-9]\d* bytes (spill|stack)|C75\d\d", run.stdout + run.stderr):
        sys.exit(f"{ptx.name} does not assemble cleanly for sm_{gpu}:\n{run.stdout}{run.stderr}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tools", type=Path, help="folder that the compilers were installed in")
    parser.add_argument("--check", action="store_true", help="fail if the committed PTX differs")
    args = parser.parse_args()
    libraries = args.tools / "nvidia/cuda_nvrtc/lib"
    ctypes.CDLL(str(libraries / "libnvrtc-builtins.so.12.2"), mode=ctypes.RTLD_GLOBAL)
    nvrtc = ctypes.CDLL(str(libraries / "libnvrtc.so.12"))
    for module, (target, gpus) in MODULES.items():
        ptx = HERE / "ptx" / f"{module}.ptx"
        text = compile_module(nvrtc, module, target)
        if not args.check:
            ptx.write_text(text)
        elif ptx.read_text() != text:
            sys.exit(f"{ptx} is out of date; run this script without --check")
        for gpu in gpus:
            assemble(args.tools / "nvidia/cuda_nvcc/bin/ptxas", ptx, gpu)
        print(f"{module}: assembles without spills for sm_{', sm_'.join(gpus)}")


if __name__ == "__main__":
    main()
