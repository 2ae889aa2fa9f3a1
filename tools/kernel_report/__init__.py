"""What can be counted of the AMD kernels without a GPU. docs/performance.md has the method."""
