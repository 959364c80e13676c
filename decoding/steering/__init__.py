"""Attributes, and the ways of steering toward them."""
