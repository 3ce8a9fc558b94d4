"""From raw Kubernetes JSON to the nouns of placement, and from decisions to sentences. No I/O.

`world.World` is fed objects, by a watch or from files, and gives the Snapshot that `decide` takes.
"""
