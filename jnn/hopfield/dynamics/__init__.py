"""What a net does over time: recall, sampling and annealing, each for all engines."""
