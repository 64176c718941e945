# Checks the workflows.
channels:
  - conda-forge
dependencies:
  - actionlint=1.7
