"""Random combinations of settings, each trained by a cluster and by plain PyTorch, which must agree."""
