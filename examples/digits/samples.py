"""FILE: saves the images that train.py held out, as inputs for the example model."""

import sys

import numpy as np
from sklearn.datasets import load_digits

HELD_OUT = 297

if __name__ == "__main__":
    np.savez(sys.argv[1], image=np.float32(load_digits().images[-HELD_OUT:, None] / 16))
