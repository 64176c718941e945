"""MNNConvert with the given arguments, without the wrapper that sends usage data."""

import sys

import _tools

_tools.mnnconvert(sys.argv[1:])
