"""What a run has observed: the plain data that the lower layers hand to the diagnosis."""
