"""A checker and interpreter for Core ML packages that shares no code with snugfit."""
