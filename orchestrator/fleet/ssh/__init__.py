"""The SSH transport. Only this package imports Fabric and paramiko."""
