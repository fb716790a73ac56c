"""Grasps for a parallel gripper, from one view of a scene."""
