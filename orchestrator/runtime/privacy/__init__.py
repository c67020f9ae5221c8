"""DP-FedAvg (McMahan et al., 2018) on a group's members and its server."""
