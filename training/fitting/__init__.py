"""Fitting heads and controls to a frozen model."""
