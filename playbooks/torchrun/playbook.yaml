# Your own script, under torchrun on every device. `deploy up` installs it, and `deploy run` launches it.
unencrypted: true
needs: {python: "3.10", bits: 64, glibc: "2.28"}
files: [launch.py, rank.py]
requirements: [-r ../pytorch.txt]
indexes:
  torch: &cpu https://download.pytorch.org/whl/cpu
  torchvision: *cpu
  torchaudio: *cpu
  torchcodec: *cpu
wheel_platforms:
  torch: [manylinux_2_28_x86_64, manylinux_2_28_aarch64, macosx_14_0_arm64]

job:
  command:
    - "{{ python }}"
    - "{{ release }}/launch.py"
    - "{{ device.bind }}"
    - "--nnodes={{ devices }}"
    - "--node-rank={{ device.rank }}"
    - "--nproc-per-node={{ device.processes }}"
    - "--master-addr={{ main_server.ipv4 }}"
    - "--master-port={{ main_server.port }}"
    - "--local-addr={{ device.ipv4 }}"
    - "--rdzv-conf=timeout=120"
    - "{{ script }}"
