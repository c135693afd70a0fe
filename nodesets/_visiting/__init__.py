"""What the envs share in which an agent goes from pose to pose in a house, and then answers."""
