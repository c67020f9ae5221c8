"""An Ansible inventory as the `--devices` file."""
