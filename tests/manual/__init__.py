"""Generates the reference pages in docs/reference, and checks the manual's links."""
