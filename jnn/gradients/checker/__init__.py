"""The gradient checker. `gradient_check` and `backprop_check` are its entry points."""
