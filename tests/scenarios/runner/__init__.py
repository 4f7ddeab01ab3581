"""Plays the scenarios in `data/` against each client and a real server."""
