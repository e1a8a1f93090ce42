"""Frozen descriptions of what is to be computed, and of the GPU that is to compute it."""

from convkern.problems.convolution import Convolution
from convkern.problems.product import Product

Problem = Convolution | Product
