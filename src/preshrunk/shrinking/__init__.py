"""The main job: train a small network, prove it, refine it, and choose its size."""
