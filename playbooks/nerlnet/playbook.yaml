# A stock Nerlnet that is already built on every device. Set NERLNET_HOME under the spec's `env` if it is elsewhere.
stock: true
unencrypted: true
restart_together: true   # a process takes one configuration, and all get theirs from one upload
files: [drive.py]

per_device:
  command: ["{{ python }}", "{{ release }}/drive.py", serve, "{{ device.ipv4 }}"]
  env: {NERLNET_HOME: /usr/local/lib/nerlnet-lib/NErlNet}
  port: 8484

when_ready:
  command: ["{{ python }}", "{{ release }}/drive.py", configure, "{{ dc }}", "{{ conn }}"]
  timeout: 120
