"""The kernel IR as source text: LLVM IR for the CPU, PTX for CUDA, and WGSL for WebGPU."""
