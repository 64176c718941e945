# What building snugfit takes. The judges and linters are in tests/environment.yml.
channels:
  - conda-forge
dependencies:
  # GCC 12 asks no more of libstdc++ than the systems that load our wheel have.
  - sel(linux): gxx=12.4
  - sel(osx): clangxx=19
  - blis=2.0
  - ccache=4.14
  - cli11=2.7
  - cmake=4.4
  - flatbuffers=25.12
  - fmt=12.1
  - gtest=1.17
  - indicators=2.3
  - libdeflate=1.26
  - libhwy=1.4
  - libonnx=1.22
  - libprotobuf=7.35
  - libsndfile=1.2
  - miniz=3.1
  - nanobind=2.12
  - ninja=1.13
  - nlohmann_json=3.12
  - onnxruntime-cpp=1.24.*=*cpu*
  - python=3.12
  - rapidcheck=2023.4
  - soxr=0.1.3
  - tomlplusplus=3.3
  - xxhash=0.8
  - yaml-cpp=0.8
  - zlib=1.3
