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
    env: {ZENOH_RUNTIME: "(rx: (worker_threads: 8))"}
    ready: health
  client:
    needs: {bits: 64, glibc: "2.28"}
    requirements:
      - torch==2.13.0+cpu; sys_platform == "linux"
      - torch==2.13.0; sys_platform == "darwin"
      - numpy==2.4.6; python_version >= "3.11"
      - numpy==2.2.6; python_version < "3.11"
      - networkx==3.4.2
      - safetensors==0.8.0
      - filelock==3.20.3
      - fsspec==2026.9.0
      - jinja2==3.1.6
      - markupsafe==3.0.4
      - mpmath==1.3.0
      - setuptools==84.2.1
      - sympy==1.14.0
      - typing-extensions==4.16.0
    # Some PyTorch builds die of illegal instructions on a Raspberry Pi 4: find out now, not mid-run.
    check: ["{{ python }}", -S, -m, orchestrator.runtime.selftest]
