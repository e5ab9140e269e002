"""What a graph means: its nodes, functions, control flow, variables and assets."""
