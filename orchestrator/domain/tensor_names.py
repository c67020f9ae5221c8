"""The names that a generated module gives its tensors. Weights files hold them, so they never change."""

BODY = "body."  # the layers whose output the loss looks at
HEAD = "head."  # the layers that finish that output
OWN_MODULE = f"{BODY}net."  # the user's own module, from a factory or a TorchScript file
MATRICES = "matrices."  # a task's, beside the module's own tensors

SCALE = f"{BODY}scale."
SCALE_OFFSET, SCALE_SPREAD = f"{SCALE}offset", f"{SCALE}spread"
UNSCALE_OFFSET, UNSCALE_SPREAD = f"{HEAD}unscale.offset", f"{HEAD}unscale.spread"
BOUND_LOW, BOUND_HIGH = f"{HEAD}bound.low", f"{HEAD}bound.high"

# Buffers under these prefixes are measured on the training rows, and training leaves them alone.
FITTED = (SCALE, HEAD)
