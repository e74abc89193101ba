#!/usr/bin/env python3
"""Measures what each tool adds to a program's run. See --help."""

from harness.overhead import main

if __name__ == "__main__":
    main()
