"""Compile scramble.cl to PTX and to SPIR-V, as far as this machine can."""

import shutil
import subprocess
from pathlib import Path

import pyopencl as cl

from clpolicy import bind_roles

source = Path(__file__).with_name("scramble.cl")

# PTX must come from NVIDIA's OpenCL compiler: nvcc's builds, and then faults at launch.
nvidia = {"optional": True, "require": {"platform": "NVIDIA CUDA"}}
for role in bind_roles({"version": 1, "roles": {"nvidia": nvidia}}).values():
    program = cl.Program(role.context, source.read_text()).build()
    source.with_suffix(".ptx").write_bytes(program.get_info(cl.program_info.BINARIES)[0])
    print("wrote scramble.ptx")

if shutil.which("clang-15") and shutil.which("llvm-spirv-15"):
    flags = ["-c", "-target", "spir64", "-cl-std=CL1.2", "-O2", "-emit-llvm", "-o", "-"]
    flags += ["-Xclang", "-finclude-default-header", "-Xclang", "-no-opaque-pointers"]
    bitcode = subprocess.run(["clang-15", *flags, source], check=True, stdout=subprocess.PIPE)
    translate = ["llvm-spirv-15", "--spirv-max-version=1.0", "-o", source.with_suffix(".spv")]
    subprocess.run(translate, input=bitcode.stdout, check=True)
    print("wrote scramble.spv")
