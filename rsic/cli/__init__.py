"""The `rsic` command: each subcommand beside its output.

`rsic --help` imports every command, so a command imports torch, Ray, pydantic or SciPy only when it runs.
"""
