"""Nerlnet's three documents, named by the prefixes of their files. Standard library only, since devices read them too.

    dc    the devices, the entities on them, and the workers' models
    conn  the links between entities, which Nerlnet calls the comm map
    exp   the experiment, which Nerlnet calls the flow

The standard keys hold what stock Nerlnet accepts, mostly as text. `x_deploy` keys hold the exact values.
"""
