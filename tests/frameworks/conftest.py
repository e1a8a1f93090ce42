"""Gives JAX CPU devices to shard over. It reads their number once, as it is imported."""

import os

os.environ["JAX_NUM_CPU_DEVICES"] = "4"
