"""What is known of other libraries, one file each. None of them is ever imported for this."""
