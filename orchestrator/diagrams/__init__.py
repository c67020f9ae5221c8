"""The topology and models as text, Mermaid and SVG."""
