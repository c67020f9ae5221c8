"""The DC, flow and comm-map documents. Standard library only, since devices read them too."""
