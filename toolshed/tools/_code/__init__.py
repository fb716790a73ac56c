"""The parts of the code executor, in its plain and its persistent form."""
