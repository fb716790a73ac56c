"""Figures for several views and video."""
