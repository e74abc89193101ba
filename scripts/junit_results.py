#!/usr/bin/env python3
"""Prints each test in a JUnit XML file with its result, sorted, so that two runs can be compared."""

import sys
from xml.etree import ElementTree

RESULTS = ("error", "failure", "skipped")


def get_result(case: ElementTree.Element) -> str:
    return next((child.tag for child in case if child.tag in RESULTS), "ok")


if __name__ == "__main__":
    cases = ElementTree.parse(sys.argv[1]).iter("testcase")
    sys.stdout.writelines(
        sorted(f"{case.get('name')} {get_result(case)}\n" for case in cases)
    )
