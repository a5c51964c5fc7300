"""Whether a solution is right: the inputs, the comparison, and the watches on memory and state."""
