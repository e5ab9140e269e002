"""The names of TensorFlow's ops that call functions or steer execution."""

CALL_OPS = ("PartitionedCall", "StatefulPartitionedCall")
BRANCH_OPS = ("If", "StatelessIf", "Case", "StatelessCase")
LOOP_OPS = ("While", "StatelessWhile")

# TF1's loops and branches
ENTERS = ("Enter", "RefEnter")
EXITS = ("Exit", "RefExit")
MERGES = ("Merge", "RefMerge")
NEXT_ITERATIONS = ("NextIteration", "RefNextIteration")
SWITCHES = ("Switch", "RefSwitch", "_SwitchN")
FRAME_OPS = frozenset((*ENTERS, *EXITS, *MERGES, *NEXT_ITERATIONS, *SWITCHES))
