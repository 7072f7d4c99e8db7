"""Training: single runs, sweeps, checkpoints and prediction."""
