"""The compiled kernels: one module for each instruction set, built from native/."""
