"""The cluster as Huddle knows it. A watch or a file feeds `cluster.ClusterCache`, and a pass reads it."""
