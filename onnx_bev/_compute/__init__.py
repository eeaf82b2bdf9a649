"""What the kernels share: compiling, vectors, threads and buffers."""
