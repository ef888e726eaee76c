"""Configs, weights files and the migrations between their formats."""
