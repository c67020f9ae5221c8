"""The DC, flow and comm-map documents and their code tables. Standard library only: devices run this too."""
