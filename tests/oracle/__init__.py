"""A slow, plain model of the documented behaviour, and the random tests that hold the product against it.

The model (`values`, `text`, `geo`, `conditions`, `aggregates`, `model`) imports nothing from the product.
"""
