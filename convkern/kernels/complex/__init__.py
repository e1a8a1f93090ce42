"""Complex problems as real ones, for any kernel family to compute."""
