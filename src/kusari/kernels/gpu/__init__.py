"""The opt-in GPU versions of the kernels: cuDNN's convolutions, and fused CUDA kernels.

Each has the name and signature of its plain version, and returns NotImplemented for what it lacks.
`kernels.dispatch` chooses among them.
"""
