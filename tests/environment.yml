# The Python that runs the tests and benchmarks, and the linters. requirements.txt goes on top.
channels:
  - conda-forge
dependencies:
  - clang-22=22.1  # for the sanitizers, and the headers that clang-tidy needs
  - clang-format=22.1
  - clang-tools=22.1
  - compiler-rt22=22.1
  - numpy=2.3
  - pip
  - python=3.12
  - pytorch-cpu=2.13
