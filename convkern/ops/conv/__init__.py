"""Convolutions of any rank: fprop, dgrad, wgrad and the bias gradient."""
