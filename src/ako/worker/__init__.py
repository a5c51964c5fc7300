"""The process that runs kernels. It needs only torch and Triton, so it can run in a host's own environment."""
