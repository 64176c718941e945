"""The `snugfit` command: hands this process over to the native program beside the module."""

import os
import sys


def main() -> None:
    program = os.path.join(os.path.dirname(__file__), "snugfit")  # noqa: PTH118, PTH120
    os.execv(program, ["snugfit", *sys.argv[1:]])


if __name__ == "__main__":
    main()
