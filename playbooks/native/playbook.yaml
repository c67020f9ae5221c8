# deploy's own runtime: Zenoh for every entity, and PyTorch where workers live.
runtime: true
needs: {python: "3.10"}

# Nothing here is compiled except Zenoh, so a 32-bit Raspberry Pi OS can host anything but workers.
requirements:
  - eclipse-zenoh==1.10.2
  - prometheus-client==0.27.0

# The default index has only the 3 GB CUDA build for Linux.
indexes:
  torch: &cpu https://download.pytorch.org/whl/cpu
  torchvision: *cpu
  torchaudio: *cpu
  torchcodec: *cpu

wheel_platforms:
  eclipse-zenoh: [manylinux_2_17_x86_64, manylinux_2_17_i686, manylinux_2_28_aarch64, manylinux_2_17_armv7l, linux_armv6l,
                  macosx_10_12_x86_64, macosx_11_0_arm64]
  torch: [manylinux_2_28_x86_64, manylinux_2_28_aarch64, macosx_14_0_arm64]

entities:
  default:
    command: ["{{ python }}", -S, -m, orchestrator.runtime, "{{ cluster }}", "{{ entity.name }}"]
    env:
      ZENOH_RUNTIME: "(rx: (worker_threads: 8))"
      # Or glibc hands a step's buffers back to the kernel, and the next step faults them in again.
      MALLOC_MMAP_THRESHOLD_: "16777216"
      MALLOC_TRIM_THRESHOLD_: "33554432"
      # Or NumPy's idle threads spin for a tenth of a second after its import, while PyTorch's is waiting for a core.
      OPENBLAS_THREAD_TIMEOUT: "4"
      # Or macOS aborts a worker, which is a fork, when it first touches Objective-C. It reads this only at a start.
      OBJC_DISABLE_INITIALIZE_FORK_SAFETY: "YES"
    ready: health
  client:
    needs: {bits: 64, glibc: "2.28"}
    requirements: [-r ../pytorch.txt]
    # Some PyTorch builds die of illegal instructions on a Raspberry Pi 4: find out now, not mid-run.
    check: ["{{ python }}", -S, -m, orchestrator.runtime.selftest, cpu]
  reading_source:
    needs: {python: "3.11", bits: 64, glibc: "2.28"}
    requirements:
      - numpy==2.4.6; python_version < "3.15"
      - numpy==2.5.5; python_version >= "3.15"
      - pillow==13.0.0
      - polars==2.2.0
      # The usual runtime dies of an illegal instruction without AVX2, and this one reads CSV as fast.
      - polars-runtime-compat==2.2.0; platform_machine == "x86_64"
      - polars-runtime-32==2.2.0; platform_machine != "x86_64"
      - xxhash==4.1.0
  # A CUDA build has to suit the device's driver, so the device's own is used. Without -S, its Python finds that.
  cuda_client:
    command: ["{{ python }}", -m, orchestrator.runtime, "{{ cluster }}", "{{ entity.name }}"]
    needs: {bits: 64, glibc: "2.28"}
    requirements: [safetensors==0.8.0]
    provided: [torch, torchvision, torchaudio, torchcodec, numpy]
    check: ["{{ python }}", -m, orchestrator.runtime.selftest, cuda]
