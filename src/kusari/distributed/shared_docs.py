"""What the docstrings of the functions that communicate have in common. See `shares`."""

RANKS = """
Args:
    comm, communicator: From `create_communicator`.
    x: An array or a Variable. Its shape may differ between the ranks.
    xs: One array or Variable for each rank.
    root: The rank that sends to all, or that receives from all.
    tag: A number that the sender and the receiver agree on, to tell messages apart.
"""
