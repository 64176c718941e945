# A cross compiler and an emulator for AArch64.
channels:
  - conda-forge
dependencies:
  - gxx_impl_linux-aarch64=14.3
  - qemu-execve-aarch64=10.2
  - sysroot_linux-aarch64=2.34
