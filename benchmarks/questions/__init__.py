"""How often generated answers are true, whether they can be guessed, and how generating scales."""
