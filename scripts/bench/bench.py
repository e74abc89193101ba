#!/usr/bin/env python3
"""Compares an allocator with its peers. See --help."""

from harness.cli import main

if __name__ == "__main__":
    main()
