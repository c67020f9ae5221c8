# deploy's own runtime: Zenoh for every entity, and PyTorch where workers live.
runtime: true
needs: {python: "3.10"}

# Nothing here is compiled except Zenoh, so a 32-bit Raspberry Pi OS can host anything but workers.
requirements:
  - eclipse-zenoh==1.10.2
  - prometheus-client==0.27.0

# The default index has only the 3 GB CUDA build for Linux.
indexes:
  torch: https://download.pytorch.org/whl/cpu

entities:
  default:
    command: ["{{ python }}", -S, -m, orchestrator.runtime, "{{ cluster }}", "{{ entity.name }}"]
    env:
      ZENOH_RUNTIME: "(rx: (worker_threads: 8))"
      # Or glibc hands a step's buffers back to the kernel, and the next step faults them in again.
      MALLOC_MMAP_THRESHOLD_: "16777216"
      MALLOC_TRIM_THRESHOLD_: "33554432"
    ready: health
  client:
    needs: {bits: 64, glibc: "2.28"}
    requirements: [-r ../pytorch.txt]
    # Some PyTorch builds die of illegal instructions on a Raspberry Pi 4: find out now, not mid-run.
    check: ["{{ python }}", -S, -m, orchestrator.runtime.selftest, cpu]
  reading_source:
    needs: {python: "3.11", bits: 64, glibc: "2.28"}
    requirements: [numpy==2.4.6, pillow==13.0.0, polars==2.2.0, polars-runtime-32==2.2.0, xxhash==4.1.0]
  # A CUDA build has to suit the device's driver, so the device's own is used.
  cuda_client:
    command: [python3, -m, orchestrator.runtime, "{{ cluster }}", "{{ entity.name }}"]
    needs: {bits: 64, glibc: "2.28"}
    requirements: [safetensors==0.8.0]
    check: [python3, -m, orchestrator.runtime.selftest, cuda]
