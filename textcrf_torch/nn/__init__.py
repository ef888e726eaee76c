"""Layers that stages share."""
