"""Learn the words that a checkpoint was trained on from its SFT set, or from a recorded run."""
